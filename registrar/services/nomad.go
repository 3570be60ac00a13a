package services

import (
	"net"
	"net/netip"
	"strings"

	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/services/internal/plan"
)

// NomadCalls tells where Nomad's client says that it calls Consul, or "" if that is not known. While
// that is the proxy, Nomad's services move, however long it has been silent. It does not block.
func (r *Registrar) NomadCalls(address string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.target.nomadCalls = address
	r.noteNomadsWord()
}

// noteNomadsWord needs r.mu.
func (r *Registrar) noteNomadsWord() {
	word := plan.NomadCallsConsul
	switch t := r.target; {
	case t.setup == nil || t.nomadCalls == "":
		word = plan.NomadHasNotSaid
	case LeadsToProxy(t.nomadCalls, t.setup.settings.ProxyAddress):
		word = plan.NomadCallsProxy
	}
	if r.store.NomadSays(word) {
		r.schedule.Now()
	}
}

// LeadsToProxy reports whether a program that has this address for Consul reaches a proxy that listens on listen.
func LeadsToProxy(address, listen string) bool {
	spelling := strings.NewReplacer("http://", "", "https://", "", "localhost:", "127.0.0.1:")
	address, listen = strings.TrimSuffix(spelling.Replace(address), "/"), spelling.Replace(listen)
	host, port, _ := net.SplitHostPort(address)
	listenHost, listenPort, err := net.SplitHostPort(listen)
	if err == nil && port == listenPort && (listenHost == "" || net.ParseIP(listenHost).IsUnspecified()) {
		addr, _ := netip.ParseAddr(host)
		return addr.IsLoopback() || addr.IsValid() && netwatch.IsLocal(addr)
	}
	return listen != "" && address == listen
}
