client_interface = ["eth0", "10.0.0.0/8"]
state_dir        = "/var/lib/moved"
failover_delay   = "1s"
failback_delay   = "1m"
sync_interval    = "15s"

consul {
  address               = "https://127.0.0.1:8501"
  token_file            = "/etc/readdress/token"
  ca_file               = "/etc/readdress/ca.pem"
  cert_file             = "/etc/readdress/cert.pem"
  key_file              = "/etc/readdress/key.pem"
  tls_server_name       = "localhost"
  namespace             = "team"
  partition             = "part"
  data_dir              = "/opt/consul"
  config_dirs           = ["/etc/consul.d"]
  max_writes_per_second = 2.5
}

follow {
  from         = ["192.0.2.7", "2001:DB8::7"]
  exclude      = ["legacy-*"]
  forget_after = "48h"
  inherited    = true
}

network "wan" { interface = "eth2" }

proxy {
  listen      = "unix:///run/readdress/consul.sock"
  socket_mode = "0600"
}

telemetry { listen = "127.0.0.1:9550" }

etcd {
  endpoints     = ["https://192.0.2.2:2379", "https://192.0.2.3:2379"]
  prefixes      = ["/services/", "/skydns/"]
  username      = "readdress"
  password_file = "/etc/readdress.d/etcd.password"
}

on_change { command = ["sh", "-c", "echo $${READDRESS_NEW_ADDRESS}"] }
on_change {
  command = ["true"]
  timeout = "5s"
}

service {
  name    = "web"
  network = "wan"
  port    = 8080
  tags    = ["café", "at-${address}"]
  check {
    http     = "http://${host}:8080/health"
    interval = "10s"
    header { "X-Probe" = ["1"] }
  }
  check { ttl = "30s" }
  connect { sidecar_service {} }
}
