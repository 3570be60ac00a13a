## readdress reads every .hcl and .json file in this folder.
## Check a change with "readdress validate", see what it would do with "readdress plan",
## and apply it with "systemctl reload readdress".

## The one line to set: the interface whose address your services should have. "readdress setup" finds it.
## It may also be a glob ("en*"), a subnet ("10.0.0.0/8"), "default-route", or a list in order
## of preference (["eth0", "eth1"]). "readdress resolve eth0" shows what a selector picks.
client_interface = "eth0"

## The rest is optional.

## When the Consul agent's own address is lost, readdress restarts it on the new one.
# agent {
#   ## Never restart it. The node then drops out of the cluster.
#   enabled = false
#
#   ## Also move a server that has peers.
#   allow_server = true
#
#   ## Keep no copies of the node's services in the catalog during the restart. They are then absent for some seconds.
#   placeholder = false
# }

## The connections of a lost address are closed, which keeps Nomad's allocations alive. To leave them open:
# close_dead_connections = false

## Move a workload that listens on the old address alone, by passing its ports on in the kernel.
## It needs the drop-in /usr/share/readdress/net-admin.conf.
# forward {}

## The local agent. The CONSUL_* variables work too.
# consul {
#   address = "127.0.0.1:8500"
#
#   ## With ACLs on. Keep the file to root, mode 0600: the unit can still read it.
#   token_file = "/etc/readdress/token"
# }

# follow {
#   ## Stale addresses that services had before readdress was installed.
#   from = ["192.0.2.7"]
#
#   ## Services to leave alone, by ID or name.
#   exclude = ["legacy-*"]
# }

## Nomad puts its old address back unless it reaches Consul through this proxy.
## Give the same address as consul.address in Nomad's configuration.
# proxy {
#   listen = "127.0.0.1:8550"
# }

## Watch this host's Nomad agent, name jobs, and find allocations that can't follow.
# nomad {
#   address = "127.0.0.1:4646"
#
#   ## Also restart it on the new address, so that new allocations get that.
#   move = true
# }

## Also move this host's addresses in the values under these prefixes of etcd.
# etcd {
#   endpoints = ["https://192.0.2.2:2379"]
#   prefixes  = ["/services/"]
#   ca_file   = "/etc/readdress/etcd-ca.pem"
# }

## /metrics and /healthz. There are alert rules in /usr/share/readdress/alerts.yml.
# telemetry {
#   listen = "127.0.0.1:9550"
# }

## A service for readdress to register, in Consul's own schema. ${host} is the current address.
# service {
#   name = "web"
#   port = 8080
#
#   check {
#     http     = "http://${host}:8080/health"
#     interval = "10s"
#   }
# }
