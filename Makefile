VERSION ?= $(shell packaging/version.sh)

# An end-to-end test mostly waits, so more of them than cores can run at once.
PACKAGES  ?= ./...
TESTFLAGS ?= -p 2 -parallel 6 -timeout 40m
FUZZTIME  ?= 30s

.DEFAULT_GOAL := build
.PHONY: build unit test docs demo fuzz lint clean help

build: ## Build bin/readdress
	CGO_ENABLED=0 go build -trimpath -ldflags "-X main.version=$(VERSION)" -o bin/readdress ./cmd/readdress

unit: ## Run the tests that need no lab, with 2,000 simulations, in seconds
	go test $$(go list ./... | grep -v /test/)

test: ## Run every test, with the race detector, on real Consul and Nomad; CONSUL_BINARY=path picks the Consul
	@test/packages.sh
	@test/tools.sh consul nomad-1.6.3 nomad-1.11.3 etcd coredns
	SIMULATIONS=200 go test -race $(TESTFLAGS) $(PACKAGES)

docs: ## Write docs/codes.md from the table of problems
	go test ./registrar/problem -run TestTheManualHasEachCode -update

demo: ## Renumber a host in a real Consul cluster, in throwaway namespaces
	@test/packages.sh cluster
	@test/tools.sh consul
	@go run ./test/demo

fuzz: ## Run each fuzz target for FUZZTIME
	@git grep -o '^func Fuzz[A-Za-z0-9]*' -- '*_test.go' | while IFS=': ' read -r file _ target; do \
		go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 10x "./$${file%/*}" || exit; \
	done

lint: ## Run go vet and golangci-lint
	@test/tools.sh golangci-lint
	go vet ./...
	.tools/bin/golangci-lint run ./...

clean: ## Remove what was built or fetched
	rm -rf bin dist .tools

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

include $(wildcard packaging/*.mk test/*.mk)
