service {
  name    = "web"
  address = "192.0.2.10"
  port    = 8080

  locality {
    region = "eu-west-1"
  }
  checks = [
    { id = "h2c", h2ping = "192.0.2.10:8081", h2ping_use_tls = false, interval = "10s" },
    { id = "unit", os_service = "web.service", interval = "10s", failures_before_warning = 1, failures_before_critical = 3 },
  ]
  check {
    http              = "https://192.0.2.10:8080/health"
    tls_server_name   = "web.internal"
    disable_redirects = true
    output_max_size   = 512
    interval          = "10s"
  }

  connect {
    sidecar_service {
      proxy {
        mode = "transparent"
        transparent_proxy { dialed_directly = true }
        config { local_request_timeout_ms = 0 }
        upstreams {
          destination_name = "db"
          destination_peer = "east"
          local_bind_port  = 5432
          mesh_gateway { mode = "local" }
        }
        expose {
          checks = true
          paths { path = "/metrics", local_path_port = 8080, listener_port = 21500 }
        }
      }
    }
  }
}
