package services_test

import (
	"context"
	"log"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/services"
)

// This keeps the local agent's services on the address of eth0. A program that
// is to catch up on a change from while it was down also stores the history, and sets Options.Save and Memory.
func Example() {
	ctx := context.Background()
	setup, err := services.NewSetup(services.Settings{}, nil)
	if err != nil {
		log.Fatal(err)
	}
	r := services.New(services.Options{})
	go r.Run(ctx)

	eth0, err := binder.ParseSelector("eth0")
	if err != nil {
		log.Fatal(err)
	}
	spec := binder.Spec{Name: binder.Default, Selectors: []binder.Selector{eth0}}
	var host binder.Host
	for network, err := range netwatch.Watch(ctx, netwatch.Options{}) {
		if err != nil {
			log.Print(err) // the watch starts over by itself
			continue
		}
		host = host.History.Bind(network, []binder.Spec{spec}, time.Now())
		r.Update(setup, host)
	}
}
