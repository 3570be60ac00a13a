package definition

import "strings"

// IsGateway reports a mesh, ingress, terminating or API gateway. Only Envoy can run one.
func (s Service) IsGateway() bool { return strings.HasSuffix(get[string](s.Body, "Kind"), "-gateway") }

// BindsRegisteredAddress reports a proxy, as the agent lists it, that is given no other address to listen on.
func (s Service) BindsRegisteredAddress() bool {
	config := get[object](get[object](s.Body, "Proxy"), "Config")
	return s.IsProxy() && isZero(config["bind_address"]) && isZero(config["envoy_gateway_no_default_bind"])
}
