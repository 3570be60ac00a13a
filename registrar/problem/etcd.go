package problem

// etcd, and the keys in it.
var (
	EtcdDown        = etcd.harm("etcd at {endpoints} does not answer: {error}", "start etcd, or correct etcd.endpoints and its TLS settings; readdress keeps trying")
	EtcdUnread      = etcd.harm("readdress has yet to read the keys under {prefix} in etcd", cureWait)
	EtcdCredentials = etcd.harm("the credentials for etcd can't be read: {error}", "correct the etcd block, or make the file readable for readdress's user; readdress keeps trying")
	EtcdLogin       = etcd.harm("etcd does not let readdress in: {error}", "set etcd.username and etcd.password_file to those of a user in etcd, and run `readdress reload`")
	EtcdDenied      = etcd.harm("readdress's role in etcd lacks the permission to {permission} under {prefix}",
		"run `etcdctl role grant-permission ROLE --prefix=true readwrite {prefix}` for that role; readdress keeps trying")
	EtcdRefuses = etcd.harm("etcd refuses readdress's calls: {error}", "see etcd's log, and `etcdctl alarm list`; readdress keeps trying")
	EtcdTooMany = etcd.harm("{count} keys in etcd name this host, and any further ones would not move", "narrow etcd.prefixes to the registrations, and run `readdress reload`")

	EtcdNotServed = etcdKey.harm("these keys in etcd have moved, and their workloads answer on the old address alone: {keys}",
		"restart each workload, so that it listens on the new address or on all")
	EtcdLeftBehind = etcdKey.harm("these keys in etcd name a lost address, and their ports answer on this host, but they may be another machine's, so they stay: {keys}",
		"restart each owner, so that it registers the new address")
	EtcdOriginals = etcdKey.harm("these keys in etcd stay, since another machine is on their address, and this one may be a copy of it: {keys}",
		"on a copy, stop readdress and empty its state_dir; otherwise restart each owner, so that it registers the new address")
	EtcdNameStale = etcdKey.harm("these keys in etcd have the old address in their name alone, so they can't be moved: {keys}",
		"restart each owner, so that it registers the new address")
	EtcdNameOnly = etcdKey.warning("these keys in etcd have this host's address in their name alone, and can't follow a change of it: {keys}",
		"restart their owners after each change, as from an on_change hook")
	EtcdUnfit = etcdKey.warning("these keys in etcd name this host, and can't follow a change of address, since their values are not UTF-8 or are over 1 MiB: {keys}",
		"have their owners write text, or restart them after each change")
	EtcdReverting = etcdKey.warning("the owners of these keys in etcd have put the old address back, and each time clients get it for a moment: {keys}",
		"restart each owner, so that it learns the new address")
	EtcdNextHolder = etcdKey.warning("these keys in etcd name an address that has left this host, and may be another machine's, so they stay: {keys}",
		"if one is this host's, restart its owner; otherwise nothing, and this ends after follow.forget_after")
)
