// Caller is a client of the services that its arguments name, as a load balancer is: it follows each with a blocking
// query, and calls it every second and at each change. It prints a line for each call: when it began, the step that
// the file "step" named then, the service, and "ok", "absent", "failed" or "wrong" with the details.
package main

import (
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
)

// Each call has a connection of its own, and time enough for an emulated machine.
var client = http.Client{Timeout: 15 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

func main() {
	consul, err := api.NewClient(api.DefaultConfig())
	if err != nil {
		log.Fatal(err)
	}
	for _, service := range os.Args[1:] {
		changes := make(chan []*api.ServiceEntry)
		go watch(consul, service, changes)
		go keepCalling(service, changes)
	}
	select {}
}

func watch(consul *api.Client, service string, changes chan<- []*api.ServiceEntry) {
	var index uint64
	for {
		healthy, meta, err := consul.Health().Service(service, "", true, &api.QueryOptions{WaitIndex: index})
		if err != nil {
			log.Fatal(err)
		}
		index = meta.LastIndex
		changes <- healthy
	}
}

func keepCalling(service string, changes <-chan []*api.ServiceEntry) {
	healthy, tick := <-changes, time.Tick(time.Second)
	for {
		go report(service, healthy)
		select {
		case healthy = <-changes:
		case <-tick:
		}
	}
}

func report(service string, healthy []*api.ServiceEntry) {
	step, err := os.ReadFile("step")
	if err != nil {
		log.Fatal(err)
	}
	began := time.Now().UTC().Format("15:04:05.000")
	fmt.Println(began, strings.TrimSpace(string(step)), service, call(service, healthy))
}

func call(service string, healthy []*api.ServiceEntry) string {
	if len(healthy) == 0 {
		return "absent"
	}
	instance := healthy[rand.N(len(healthy))].Service
	address := net.JoinHostPort(instance.Address, strconv.Itoa(instance.Port))
	response, err := client.Get("http://" + address)
	if err != nil {
		return "failed " + err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return fmt.Sprintf("failed %s: %s, %v", address, response.Status, err)
	}
	if name := strings.TrimSpace(string(body)); name != service {
		return fmt.Sprintf("wrong %s is %q", address, name)
	}
	return "ok " + address
}
