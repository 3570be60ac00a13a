.PHONY: demo-nomad

demo-nomad: ## Take running Nomad jobs through a renumbering and a swap (takes over a minute)
	@test/packages.sh cluster
	@test/tools.sh consul nomad-1.6.3
	@go run ./test/demo-nomad
