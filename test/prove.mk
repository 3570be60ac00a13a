.PHONY: soak bench

STEPS ?= 10000

soak: ## Run a fault campaign of STEPS steps; SEED=n repeats one
	@test/tools.sh consul
	SOAK_STEPS=$(STEPS) SOAK_SEED=$(or $(SEED),random) go test -count 1 -v -parallel 4 -timeout 0 -run TestCampaign ./test/soak

bench: build ## Measure speed against its targets; ROWS=one,many,links,proxy,fleet,idle picks some
	@test/tools.sh consul
	@READDRESS_BINARY=$(CURDIR)/bin/readdress go run ./test/bench -rows '$(ROWS)' -chart $(or $(CHART),bin/bench.svg)
