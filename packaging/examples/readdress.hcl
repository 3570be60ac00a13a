## readdress reads every .hcl and .json file in this folder.
## Check a change with "readdress validate", see what it would do with "readdress plan",
## and apply it with "systemctl reload readdress".

## The one line to set: the interface whose address your services should have.
## It may also be a glob ("en*"), a subnet ("10.0.0.0/8"), "default-route", or a list in order
## of preference (["eth0", "eth1"]). "readdress resolve eth0" shows what a selector picks.
client_interface = "eth0"

## The rest is optional.

## Restart Consul on the new address when its own is gone. Without this, the node drops out of
## the cluster. It also needs: systemctl enable --now readdress-agent.socket
# agent {}

## Close the connections of an address that is gone, which keeps Nomad's allocations alive.
## It also needs the drop-in /usr/share/readdress/net-admin.conf.
# close_dead_connections = true

## Move a workload that listens on the old address alone, by passing its ports on in the kernel.
## It needs the same drop-in.
# forward {}

## The local agent. The CONSUL_* variables work too.
# consul {
#   address = "127.0.0.1:8500"
#
#   ## With ACLs on. Keep the file to root, mode 0600: the unit can still read it.
#   token_file = "/etc/readdress/token"
#
#   ## Set this if Consul loads services from its own files, or they can't be moved.
#   config_dirs = ["/etc/consul.d"]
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

## Lets "readdress can-remove" and "status" name jobs, and find allocations that can't follow. It only reads.
# nomad {
#   address = "127.0.0.1:4646"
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
