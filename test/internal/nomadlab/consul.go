package nomadlab

import (
	"net/http"
	"net/http/httptest"
	"regexp"

	"github.com/readdress/readdress/test/internal/lab"
)

var reportedVersion = regexp.MustCompile(`"Version":\s*"1\.[0-7]\.\d+"`)

// StartFront starts a front that every [Version] takes for its Consul agent.
// Nomad 1.11 places no job beside a Consul older than 1.8, so the front raises
// the version in /v1/agent/self. It changes nothing else.
func StartFront(consul *lab.Consul) *lab.Front {
	front := consul.StartFront()
	front.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if r.URL.Path != "/v1/agent/self" {
			agent.ServeHTTP(w, r)
			return
		}
		r.Header.Set("Accept-Encoding", "identity")
		self := httptest.NewRecorder()
		agent.ServeHTTP(self, r)
		w.Header().Set("Content-Type", self.Header().Get("Content-Type"))
		w.WriteHeader(self.Code)
		_, _ = w.Write(reportedVersion.ReplaceAll(self.Body.Bytes(), []byte(`"Version":"1.8.0"`)))
	})
	return front
}
