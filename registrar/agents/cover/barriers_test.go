package cover

import (
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
)

func TestAServiceIsExposedIfTheCatalogHasItWithNeitherBarrierNorMaintenance(t *testing.T) {
	barrier := consul.Check{CheckID: barrierID("db"), Status: api.HealthCritical}
	maintenance := consul.Check{CheckID: api.ServiceMaintPrefix + "db", Status: api.HealthCritical}
	db := consul.Instance{Service: definition.Service{ID: "db"}, Checks: []consul.Check{barrier, maintenance}}
	listed := map[string]string{"db": "10.1.0.10"}

	for name, c := range map[string]struct {
		catalog   consul.Node
		isExposed bool
	}{
		"with neither":         {consul.Node{Services: listed}, true},
		"with its barrier":     {consul.Node{Services: listed, Checks: map[string]consul.Check{barrier.CheckID: barrier}}, false},
		"with its maintenance": {consul.Node{Services: listed, Checks: map[string]consul.Check{maintenance.CheckID: maintenance}}, false},
		"not yet there":        {consul.Node{}, false},
	} {
		node := Node{Agent: consul.Instances{List: []consul.Instance{db}}, Catalog: c.catalog}
		require.Equal(t, c.isExposed, node.Exposed()["db"], name)
	}
}
