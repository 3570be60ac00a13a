.PHONY: demo-nomad

demo-nomad: ## Move a running Nomad job's service to another interface (about 90 s)
	@test/tools.sh consul nomad-1.6.3
	@go run ./test/demo-nomad
