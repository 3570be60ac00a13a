# Restarts Consul when the agent's own address has left the host. The block `agent {}` does that
# faster, and for any config of Consul's: see agent.md in the manual. To use this instead:
#
#   cp /usr/share/readdress/restart-consul.hcl /etc/readdress.d/
#   systemctl enable --now readdress-restart-consul.path
#   systemctl reload readdress
#
# Consul must find its address anew at each start, as with
# bind_addr = "{{ GetInterfaceIP \"eth0\" }}".

on_change {
  command = [
    "/bin/sh", "-c",
    "if [ $READDRESS_AGENT_ADDRESS_GONE = true ]; then touch /run/readdress/restart-consul; fi",
  ]
}
