# What "make packages" builds, and where.
ARCHES ?= amd64 arm64
DIST   ?= dist

NFPM_VERSION := 2.48.0
NFPM         ?= .tools/nfpm-$(NFPM_VERSION)/nfpm

# The commit's time stands in for the clock, so that two builds are identical.
SOURCE_DATE_EPOCH ?= $(shell git log -1 --no-show-signature --format=%ct 2>/dev/null || echo 0)

# The tag or commit that "make test-systemd" upgrades from.
LAST_RELEASE ?= 5e551b5

.PHONY: install packages test-systemd

# Under sudo, Go is often not on PATH. Then this installs what "make" has built.
install: $(if $(shell command -v go),build,bin/readdress) ## Install the binary, units and manual; honours PREFIX and DESTDIR
	SOURCE_DATE_EPOCH=$(SOURCE_DATE_EPOCH) packaging/install.sh bin/readdress

packages: $(NFPM) ## Build deb and rpm packages, with checksums, into dist/
	VERSION=$(VERSION) SOURCE_DATE_EPOCH=$(SOURCE_DATE_EPOCH) NFPM=$(NFPM) ARCHES="$(ARCHES)" DIST=$(DIST) packaging/build.sh

test-systemd: .tools/release-$(LAST_RELEASE) ## Run the deb under a real systemd, in virtual machines (as root); STORIES=name picks some
	@test/tools.sh consul nomad-1.6.3
	$(MAKE) packages ARCHES=amd64 DIST=.tools/vm-packages
	test/packaging/vm/boot.sh .tools/vm-packages/*.deb $</*.deb $(STORIES)

.tools/release-$(LAST_RELEASE): | $(NFPM)
	rm -rf $@.source && mkdir -p $@.source
	git archive $(LAST_RELEASE) | tar -x -C $@.source
	$(MAKE) -C $@.source packages VERSION=0.0.0 ARCHES=amd64 NFPM=$(abspath $(NFPM)) DIST=$(abspath $@)
	rm -rf $@.source

bin/readdress:
	$(error Go is not on PATH. Run "make" first, as a user who has it)

$(NFPM):
	GOOS= GOARCH= GOBIN=$(abspath $(@D)) go install github.com/goreleaser/nfpm/v2/cmd/nfpm@v$(NFPM_VERSION)
