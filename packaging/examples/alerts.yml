# Prometheus alert rules for readdress. They assume a scrape job named "readdress".
groups:
  - name: readdress
    rules:
      - alert: ReaddressDown
        expr: up{job="readdress"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: readdress on {{ $labels.instance }} does not answer
          description: Services will not follow the next change of address, and the proxy may be down.

      - alert: ReaddressAgentAddressGone
        expr: readdress_problems{code="agent_address_gone"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The Consul agent's own address has left {{ $labels.instance }}
          description: The cluster drops the node with all its services. "readdress status" there has the cure.

      - alert: ReaddressNodeOut
        expr: readdress_problems{code=~"node_failed|servers_unreachable|dead_route|agent_move"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is cut off from its Consul cluster: {{ $labels.code }}"
          description: Clients on other hosts may find none of its services. "readdress status" there has the cure.

      - alert: ReaddressNomadOut
        expr: readdress_problems{code=~"nomad_address|nomad_move|nomad_down"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Nomad on {{ $labels.instance }} has not followed the host's address: {{ $labels.code }}"
          description: Its allocations are replaced, or new ones can't start. "readdress status" there has the cure.

      - alert: ReaddressCatalogDiffers
        expr: readdress_problems{code="catalog_differs"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Consul's catalog disagrees with the agent on {{ $labels.instance }}
          description: Clients go by the catalog. The agent's log says why it can't sync.

      # Nothing is broken yet, so route this to a ticket.
      - alert: ReaddressWouldNotSurvive
        expr: readdress_warnings{code=~"agent_not_moved|agent_move|agent_restart|dead_connections|nomad_move|wrong_network"} > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "A change of address would cost {{ $labels.instance }} more than it need: {{ $labels.code }}"
          description: Run "readdress status" there for the cure.

      - alert: ReaddressNoAddress
        expr: readdress_binding_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Binding {{ $labels.binding }} on {{ $labels.instance }} has no address
          description: Its services stay on their last address. "readdress resolve" says why.

      - alert: ReaddressAgentUnreachable
        expr: readdress_problems{code="agent_unreachable"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: readdress on {{ $labels.instance }} can't reach its Consul agent
          description: No service can be moved until the agent answers.

      - alert: ReaddressServicesStuck
        expr: readdress_services{state=~"pending|contested|failed"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} services on {{ $labels.instance }} are {{ $labels.state }}"
          description: Run "readdress status" there for each one's reason and cure.

      - alert: ReaddressKeysStuck
        expr: readdress_etcd_keys{state=~"pending|contested|failed"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} keys of {{ $labels.instance }} in etcd are {{ $labels.state }}"
          description: Run "readdress status" there for each one's reason and cure.

      # A held service still answers on its old address. That is normal in a planned change, so route this to a ticket.
      - alert: ReaddressServicesHeld
        expr: readdress_services{state="held"} > 0
        for: 72h
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} services on {{ $labels.instance }} still need an old address"
          description: Run "readdress can-remove ADDRESS" there before that address is removed.

      - alert: ReaddressNeedsAttention
        expr: readdress_problems{code!~"agent_address_gone|agent_unreachable|no_address|node_failed|servers_unreachable|dead_route|agent_move|catalog_differs|nomad_address|nomad_move|nomad_down"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: readdress on {{ $labels.instance }} reports the problem {{ $labels.code }}
          description: Run "readdress status" there for the cure.

      - alert: ReaddressHookFailed
        expr: increase(readdress_errors_total{kind="hook"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: An on_change hook failed on {{ $labels.instance }}
          description: It is not run again. Its output is in "journalctl -u readdress".

      # Raise the 600 if sync_interval is more than a few minutes.
      - alert: ReaddressNotSyncing
        expr: time() - readdress_last_sync_timestamp_seconds > 600 and readdress_agent_up == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: readdress on {{ $labels.instance }} has stopped comparing services with the agent
          description: Look at "journalctl -u readdress".

      - alert: ReaddressFlapping
        expr: increase(readdress_binding_changes_total[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: Binding {{ $labels.binding }} on {{ $labels.instance }} keeps changing address
          description: Check the link, or raise failback_delay.
