package soak

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/readdress/readdress/test/internal/lab"
)

// facts is all that is known of a service, its checks and its sidecar, as paths
// and values: "checks/web-http/definition/Method" is "HEAD".
type facts map[string]string

// holdings is the facts by subject: a service's ID, or node.
type holdings map[string]facts

const (
	node           = "(node)"
	sidecarSuffix  = "-sidecar-proxy"
	sidecarPath    = "sidecar/"
	definitionPath = "definition/"
	// written is when the agent last stored a check, which restarts a TTL.
	written = "written"
)

// add flattens a value's JSON form. It leaves out what is empty, which Consul
// spells in several ways.
func (f facts) add(path string, value any) {
	raw, _ := json.Marshal(value) // Every value here came from JSON or is made for it.
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	var plain any
	_ = decoder.Decode(&plain)
	f.flatten(path, plain)
}

func (f facts) flatten(path string, value any) {
	switch value := value.(type) {
	case map[string]any:
		for key, inner := range value {
			f.flatten(path+key+"/", inner)
		}
	case []any:
		for i, inner := range value {
			f.flatten(fmt.Sprint(path, i, "/"), inner)
		}
	case nil:
	default:
		if text := fmt.Sprint(value); text != "" && text != "0" && text != "false" {
			f[strings.TrimSuffix(path, "/")] = text
		}
	}
}

var (
	addressPath = regexp.MustCompile(`Address$|definition/(HTTP|TCP)$`)
	hostAddress = regexp.MustCompile(`\b(10\.\d+\.\d+\.\d+|fd00:[0-9a-f:]+)`) // of the campaign's links
)

// masked hides the host's addresses in the fields that follow them.
func (f facts) masked() facts {
	hidden := facts{}
	for path, value := range f {
		if addressPath.MatchString(path) {
			value = hostAddress.ReplaceAllString(value, "HOST")
		}
		hidden[path] = value
	}
	return hidden
}

// strays lists the fields that name an address of the host other than this one.
func (f facts) strays(address string) (found []string) {
	for path, value := range f {
		if named := hostAddress.FindString(value); addressPath.MatchString(path) && named != "" && named != address {
			found = append(found, fmt.Sprintf("%s is %q, not on %s", path, value, address))
		}
	}
	return found
}

func subjectOf(serviceID string) string {
	return cmp.Or(strings.TrimSuffix(serviceID, sidecarSuffix), node)
}

func (h holdings) add(serviceID, path string, value any) {
	subject := subjectOf(serviceID)
	if h[subject] == nil {
		h[subject] = facts{}
	}
	if strings.HasSuffix(serviceID, sidecarSuffix) {
		path = sidecarPath + path
	}
	h[subject].add(path, value)
}

var storedName = regexp.MustCompile(`/[0-9a-f]+$`) // a hash, and no half-written file

// agentsOwn matches what a current Consul gives a sidecar unasked: a virtual address,
// and two default checks at each start and reload. No owner here has checks with those IDs.
var agentsOwn = regexp.MustCompile(`^sidecar/(TaggedAddresses/consul-virtual|checks/service:[^/]*:[12])/`)

// isDefaultTarget reports the one of those that must follow. It shows only once readdress has moved it.
func isDefaultTarget(path string) bool {
	return agentsOwn.MatchString(path) && strings.HasSuffix(path, definitionPath+"TCP")
}

// inspect reads the agent's API, and its data_dir for what the API hides.
func inspect(consul *lab.Consul) (holdings, error) {
	var services, checks map[string]map[string]any
	_, servicesErr := consul.API.Raw().Query("/v1/agent/services", &services, nil)
	_, checksErr := consul.API.Raw().Query("/v1/agent/checks", &checks, nil)
	h := holdings{}
	for id, service := range services {
		h.add(id, "", service)
	}
	for id, check := range checks {
		h.add(fmt.Sprint(check["ServiceID"]), "checks/"+id+"/", check)
	}

	errs := []error{servicesErr, checksErr}
	for _, folder := range []string{"services", "checks"} {
		files, err := filepath.Glob(filepath.Join(consul.DataDir, folder, "*"))
		errs = append(errs, err)
		for _, path := range files {
			if storedName.MatchString(path) {
				errs = append(errs, h.addStored(path))
			}
		}
	}
	for _, f := range h {
		maps.DeleteFunc(f, func(path, value string) bool {
			return agentsOwn.MatchString(path) && !isDefaultTarget(path) && !isEarly(value)
		})
	}
	return h, errors.Join(errs...)
}

func (h holdings) addStored(path string) error {
	var file struct {
		Token   string
		Service *struct{ ID string }
		Check   struct{ CheckID, ServiceID string }
		ChkType map[string]json.RawMessage
	}
	raw, readErr := os.ReadFile(path)
	info, statErr := os.Stat(path)
	if err := cmp.Or(readErr, statErr, json.Unmarshal(raw, &file)); err != nil {
		return err
	}
	if file.Service != nil {
		h.add(file.Service.ID, "Token", file.Token)
		return nil
	}
	for _, shownByAPI := range []string{"CheckID", "Name", "Notes", "Status"} {
		delete(file.ChkType, shownByAPI)
	}
	id, check := file.Check.ServiceID, "checks/"+file.Check.CheckID+"/"
	h.add(id, check+"Token", file.Token)
	h.add(id, check+definitionPath, file.ChkType)
	if file.ChkType == nil || string(file.ChkType["TTL"]) != "0" { // maintenance, or a TTL
		h.add(id, check+written, info.ModTime())
	}
	return nil
}
