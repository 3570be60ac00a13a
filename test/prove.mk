.PHONY: soak bench

SIMULATIONS   ?= 200000
STEPS         ?= 4000
AGENT_STEPS   ?= 45
BLIP_STEPS    ?= 12
FORWARD_STEPS ?= 110
ETCD_STEPS    ?= 100
SITE_STEPS    ?= 5
AGENTS        ?= 3
RUNS          ?= 9
SERVICES      ?= 1,100,1000
HOOK          ?= true

soak: ## Run the simulation and the fault campaigns at length, and every test that `make test` leaves out; SEED=n repeats one
	@test/packages.sh cluster
	@test/tools.sh consul nomad-1.6.3 nomad-1.11.3 etcd
	SIMULATIONS=$(SIMULATIONS) go test -count 1 -timeout 0 ./registrar/agents/simulation
	export SOAK_STEPS=$(STEPS) SOAK_AGENT_STEPS=$(AGENT_STEPS) SOAK_BLIP_STEPS=$(BLIP_STEPS) SOAK_FORWARD_STEPS=$(FORWARD_STEPS) SOAK_ETCD_STEPS=$(ETCD_STEPS) SOAK_SITE_STEPS=$(SITE_STEPS) SOAK_SEED=$(or $(SEED),random); \
		go test -count 1 -v -p 1 -parallel 4 -timeout 0 -run 'TestCampaign' ./test/soak ./test/forward ./test/etcd && \
		go test -count 1 -v -parallel 8 -timeout 0 ./test/cluster

bench: build ## Measure speed against its targets; ROWS=planned,outage,unreachable,servers,lone,federated,site,early,one,many,links,proxy,store,fleet,forward,etcd,idle picks some
	@test/packages.sh cluster
	@test/tools.sh consul etcd
	@READDRESS_BINARY=$(CURDIR)/bin/readdress go run ./test/bench -rows '$(ROWS)' -agents $(AGENTS) \
		-runs $(RUNS) -services $(SERVICES) -hook=$(HOOK) -chart $(or $(CHART),bin/bench.svg)
