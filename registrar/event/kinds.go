package event

// The addresses, and the outage. History finds these by itself.
const (
	AddressLost       Kind = "address lost"
	OldAddressGone    Kind = "old address gone"
	NewAddress        Kind = "new address"
	AddressBack       Kind = "address back"
	AllServed         Kind = "all is served"
	OutageNotMeasured Kind = "outage not measured"
)

// Services, their forwards, and keys in etcd.
const (
	ServiceMoved        Kind = "service moved"
	ServiceHeld         Kind = "service held"
	ServiceContested    Kind = "service contested"
	ServiceFailed       Kind = "service failed"
	NothingAnswers      Kind = "nothing answers on the new address"
	RegistrationRemoved Kind = "registration removed"
	ProxyCallFailed     Kind = "the proxy could not pass a call on"
	ForwardOpened       Kind = "forward opened"
	ForwardEnded        Kind = "forward ended"
	ForwardsRestored    Kind = "forwarding rules restored"
	KeyMoved            Kind = "etcd key moved"
	KeyWent             Kind = "etcd key went before it was moved"
)

// The daemon.
const (
	Started        Kind = "started"
	Stopped        Kind = "stopped"
	ConfigReloaded Kind = "config reloaded"
	ConfigRefused  Kind = "config refused"
	NetlinkFailed  Kind = "netlink failed; reading the network afresh"
	ListenerFailed Kind = "listener failed"
	Problem        Kind = "problem"
	ProblemSolved  Kind = "problem solved"
	Warning        Kind = "warning"
	HookRan        Kind = "hook ran"
	HookFailed     Kind = "hook failed"
	HooksSkipped   Kind = "hooks skipped, since too many changes are waiting"
)
