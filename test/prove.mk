.PHONY: soak bench

STEPS         ?= 10000
AGENT_STEPS   ?= 45
FORWARD_STEPS ?= 110
AGENTS        ?= 3

soak: ## Run a fault campaign of STEPS steps, AGENT_STEPS in a cluster, and FORWARD_STEPS with forwards; SEED=n repeats one
	@test/packages.sh cluster
	@test/tools.sh consul
	SOAK_STEPS=$(STEPS) SOAK_AGENT_STEPS=$(AGENT_STEPS) SOAK_FORWARD_STEPS=$(FORWARD_STEPS) SOAK_SEED=$(or $(SEED),random) \
		go test -count 1 -v -p 1 -parallel 4 -timeout 0 -run TestCampaign ./test/soak ./test/cluster ./test/forward

bench: build ## Measure speed against its targets; ROWS=outage,one,many,links,proxy,store,fleet,forward,idle picks some
	@test/packages.sh cluster
	@test/tools.sh consul
	@READDRESS_BINARY=$(CURDIR)/bin/readdress go run ./test/bench -rows '$(ROWS)' -agents $(AGENTS) -chart $(or $(CHART),bin/bench.svg)
