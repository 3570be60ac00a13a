package cover

import (
	"context"
	"net/netip"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
)

// drops counts them. Any other call panics.
type drops struct {
	API
	count int
}

func (d *drops) DropFromCatalog(context.Context, string, consul.Removal) error {
	d.count++
	return nil
}

func TestACopyStaysWhileTheCatalogFailsACheckThatTheAgentDoesNotList(t *testing.T) {
	at := netip.MustParseAddr("10.1.0.77")
	web := consul.Instance{Service: definition.Service{ID: "web"}, Health: api.HealthPassing}
	listed := map[string]string{web.ID: web.Address()}
	present := consul.Node{Address: at, Services: listed, Checks: map[string]consul.Check{copyCheck(web).CheckID: copyCheck(web)}}
	failing := consul.Check{CheckID: "service:web", ServiceID: web.ID, Status: api.HealthCritical}
	catalog := &drops{}
	node := Node{
		API: catalog, Placeholder: consul.Placeholder{For: "web-1", Address: at}, Agent: consul.Instances{List: []consul.Instance{web}},
		Catalog: consul.Node{
			Address: at, HealthIndex: 1, Services: listed,
			Critical: []string{failing.CheckID}, Checks: map[string]consul.Check{failing.CheckID: failing},
		},
	}

	stands, err := node.Copy(t.Context(), present)
	require.NoError(t, err)
	assert.True(t, stands)
	assert.Zero(t, catalog.count)

	node.Catalog.Critical, node.Catalog.Checks = nil, nil
	stands, err = node.Copy(t.Context(), present)
	require.NoError(t, err)
	assert.False(t, stands)
	assert.Equal(t, 1, catalog.count)
}
