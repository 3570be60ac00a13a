.PHONY: demo-nomad

demo-nomad: ## Move a running Nomad job's service to another interface (takes over a minute)
	@test/tools.sh consul nomad-1.6.3
	@go run ./test/demo-nomad
