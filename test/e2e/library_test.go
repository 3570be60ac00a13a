package e2e

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/services"
)

func TestTheRegistrarWorksWithEverySettingLeftOut(t *testing.T) {
	run(t, func(s *site) {
		s.Consul.Register(service("web", onEth0))
		setup, err := services.NewSetup(services.Settings{Consul: consul.Settings{Address: s.Front.Address}}, nil)
		require.NoError(s, err)
		r := services.New(services.Options{})
		go r.Run(t.Context())
		eth0, err := binder.ParseSelector("eth0")
		require.NoError(s, err)
		var host binder.Host
		update := func() {
			network, err := netwatch.Read(netwatch.Options{})
			require.NoError(s, err)
			host = host.History.Bind(network, []binder.Spec{{Name: binder.Default, Selectors: []binder.Selector{eth0}}}, time.Now())
			r.Update(setup, host)
			require.NoError(s, r.Sync(context.Background()))
		}

		update()
		s.Renumber(onEth0, fresh)
		update()

		s.Consul.WaitDNS("web", fresh)
		require.Less(s, r.Report().RecentMoves[0].TookSeconds, time.Hour.Seconds())
		require.Less(s, len(s.Front.Requests()), 30, "rounds do not follow each other without a pause")
	})
}
