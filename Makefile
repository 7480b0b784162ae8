# Static binaries: the executor must run in any image, and the images have no libc.
export CGO_ENABLED := 0

GO    ?= go
TAG   ?= dev
BENCH ?=
SEEDS ?= 0-99999
VULNDB ?=
CHAOS ?=
CHART := manifests/helm/tiphys

# For a release; see docs/install.md.
VERSION   ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
REGISTRY  ?=
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
OVERLAY   ?= manifests/base
DISTFLAGS ?= -trimpath

.DEFAULT_GOAL := help
.PHONY: help run test race soak teeth build images dist push lint vulncheck generate chart-files bench chaos churn clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-10s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

run: ## Run the bundled example, with no cluster
	$(GO) build -o bin/ ./cmd/tiphys
	bin/tiphys run --allow-unconfined examples/dag.yaml

test: ## Run all tests, on embedded clusters
	KUBECONFIG= TIPHYS_E2E_KUBECONFIG= $(GO) test ./...

# With the race detector, the API server's libraries alone take ten minutes to build, so the tests that link them are left out.
# The controller meets a real API server under load and faults instead.
RACE_PACKAGES := ./controller/internal/custommetrics ./controller/internal/locks ./controller/internal/stored \
	./internal/runtime/agent ./internal/runtime/artifact/... ./internal/runtime/executor ./internal/kube/injection

race: ## Run the race detector on tests, and on the controller under load and chaos; needs a C compiler
	CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 $(GO) test -race -vet=off $(RACE_PACKAGES)
	CGO_ENABLED=1 $(GO) build -race -o bin/race/ ./cmd/tiphys-controller
	$(GO) build -o bin/ ./benchmarks ./cmd/tiphys
	rm -f bin/race/report.*
	GORACE=log_path=$(CURDIR)/bin/race/report bin/benchmarks --tiphys bin/race/tiphys-controller --runs 1 --pod-time 100ms \
		--scenario many=20,chain=5,fanout=30,storm=20,scale=20,beside=20,semaphore=20,restart=20
	GORACE=log_path=$(CURDIR)/bin/race/report bin/benchmarks --tiphys bin/race/tiphys-controller --runs 1 --contestant tiphys \
		--tiphys-cli bin/tiphys --scenario outputs=20,large-outputs=8,webhook=4,oversized=1,costly=20,up=5
	GORACE=log_path=$(CURDIR)/bin/race/report bin/benchmarks chaos --tiphys bin/race/tiphys-controller \
		--workflows 90 --kills 2 --rounds 1 --lease 3s --pod-time 150ms
	@! cat bin/race/report.* 2>/dev/null

soak: ## Simulate 100,000 schedules of faults on all cores; SEEDS=N replays one with its trace
	$(GO) test -C internal/testing/sim -timeout 0 -v -run '^TestSchedules$$' -seeds $(SEEDS) -jobs 0

teeth: ## Show that the simulation catches a controller without each of its safeguards
	$(GO) test -C internal/testing/sim -timeout 0 -v -run '^TestMutantsAreCaught$$' -teeth

build: ## Build the binaries into bin/
	$(GO) build -o bin/ ./cmd/...

images: ## Write the controller's, the executor's and the agent's images to dist/*.tar
	GOOS=linux $(GO) build -ldflags='-s -w' -o dist/linux/ ./cmd/tiphys-controller ./cmd/tiphys-exec ./cmd/tiphys-agent
	$(GO) run ./hack/images -o dist/tiphys-controller.tar -tag tiphys-controller:$(TAG) \
		dist/linux/tiphys-controller dist/linux/tiphys-agent dist/linux/tiphys-exec
	$(GO) run ./hack/images -o dist/tiphys-exec.tar -tag tiphys-exec:$(TAG) dist/linux/tiphys-exec
	$(GO) run ./hack/images -o dist/tiphys-agent.tar -tag tiphys-agent:$(TAG) dist/linux/tiphys-agent dist/linux/tiphys-exec

dist: ## Build a release into dist/VERSION: archives, images, install.yaml, the chart and checksums
	$(GO) run ./hack/dist -version '$(VERSION)' -registry '$(REGISTRY)' -platforms '$(PLATFORMS)' \
		-overlay '$(OVERLAY)' -go '$(GO)' -buildflags '$(DISTFLAGS)'

push: ## Push that release's images to REGISTRY
	$(GO) run ./hack/dist -push -version '$(VERSION)' -registry '$(REGISTRY)'

# The linter's cache holds findings by absolute path, so checkouts must not share one.
lint: ## Type-check and lint all code; needs golangci-lint
	$(GO) build ./...
	$(GO) vet ./...
	GOLANGCI_LINT_CACHE=$(CURDIR)/bin/lint-cache golangci-lint run

vulncheck: ## Look for known vulnerabilities; VULNDB may name another database, such as file:///dir
	$(GO) run golang.org/x/vuln/cmd/govulncheck@v1.10.0 $(if $(VULNDB),-db $(VULNDB)) $(VULNFLAGS) ./cmd/...

generate: chart-files ## Regenerate the deep-copy functions and the chart's files
	$(GO) generate ./...

# A chart cannot read outside its directory.
chart-files:
	rm -rf $(CHART)/files
	mkdir -p $(CHART)/files/crds $(CHART)/files/monitoring
	cp manifests/crds/*workflow*.yaml $(CHART)/files/crds/
	cp $(addprefix manifests/monitoring/,podmonitor.yaml alerts.yaml dashboard.json) $(CHART)/files/monitoring/

bench: ## Run the load harness; pass its flags in BENCH (see benchmarks/README.md)
	$(GO) build -o bin/ ./cmd/tiphys-controller ./cmd/tiphys ./benchmarks
	bin/benchmarks --tiphys bin/tiphys-controller --tiphys-cli bin/tiphys $(BENCH)

chaos: ## Run 1,000 workflows under faults and check the guarantees; pass flags in CHAOS
	$(GO) build -o bin/ ./cmd/tiphys-controller ./benchmarks
	bin/benchmarks chaos --tiphys bin/tiphys-controller $(CHAOS)

churn: ## Check for leaks under an hour's steady load; pass flags in CHAOS
	$(GO) build -o bin/ ./cmd/tiphys-controller ./benchmarks
	bin/benchmarks churn --tiphys bin/tiphys-controller $(CHAOS)

clean: ## Remove what was built
	rm -rf bin dist
