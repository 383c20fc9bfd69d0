# `make test` is what CI runs. The lab needs root, so its runner goes through sudo for everyone else.

CARGO ?= cargo
# How long the open-ended scenarios of `make jepsen` go on.
TIME = 10m
CACHE := $(HOME)/.cache/picket
TARGET := $(or $(CARGO_TARGET_DIR),target)
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo env "PATH=$(PATH)" "CI=$(CI)" "HOME=$(HOME)")
export PATH := $(CACHE)/venv/bin:$(CACHE)/kubernetes/bin:$(CACHE)/cargo-deny/bin:$(PATH):/usr/sbin:/sbin

# Every file that is checked in or about to be, and the shell scripts among them, whatever they are called.
FILES = $(shell find $(wildcard $(shell git ls-files --cached --others --exclude-standard)) -maxdepth 0 -type f)
SHELL_FILES = $(sort $(filter %.sh,$(FILES)) $(shell awk 'FNR == 1 { if (/^.!.*[\/ ](ba|da)?sh( |$$)/) print FILENAME; nextfile }' $(FILES) </dev/null))

# Every crate's test programs, but for the drivers' (namespaces, emulators), the lab runner's (root) and `make sim`'s.
TEST_PATHS = $(wildcard */tests/*.rs) $(patsubst %/main.rs,%,$(wildcard */tests/*/main.rs))
CHECK_TESTS = $(filter-out drivers runner evidence,$(sort $(basename $(notdir $(TEST_PATHS)))))

.PHONY: test check setup rust-lint lint unit sim binaries lab jepsen release bench programs packages dist

# What mostly waits runs beside what computes: set-up beside the builds, and the crates' tests beside the simulation.
# The lab has the machine to itself.
test:
	$(MAKE) -j lint binaries
	$(MAKE) -j unit sim
	$(MAKE) lab

# Needs no root and installs nothing. With CI unset, a test that lacks an outside program says so and passes.
check: rust-lint
	CI= $(CARGO) test --locked --workspace --lib --bins $(addprefix --test ,$(CHECK_TESTS))

setup:
	.ci/setup

rust-lint:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets --features picket-sim/mutants -- -D warnings

lint: setup rust-lint
	shellcheck $(SHELL_FILES)
	ruff check --no-cache .
	ruff format --no-cache --check .
	cargo-deny --locked check licenses bans
	helm lint --strict --kube-version 1.34.0 deploy/helm/picket
	fresh=$$(mktemp -d) && trap 'rm -rf $$fresh' EXIT && cp -r deploy/. $$fresh && deploy/helm/render.sh $$fresh && diff -ru deploy $$fresh
	actionlint

unit: setup
	$(CARGO) test --locked --workspace

sim:
	nice -n 19 $(CARGO) test --locked --profile sim -p picket-sim --features mutants

# With the features that the tests chose, so that nothing is built twice.
binaries:
	$(CARGO) build --locked --workspace --all-targets

lab: setup binaries
	$(AS_ROOT) $(TARGET)/debug/picket-jepsen run --suite ci --workload jepsen/workloads/ledger.sh

release:
	$(CARGO) build --locked --release --workspace --bins

jepsen: setup release
	.ci/setup-guests
	released=$$(CARGO="$(CARGO)" .ci/build-released) && \
	  $(AS_ROOT) $(TARGET)/release/picket-jepsen run --suite all --time $(TIME) --released "$$released"

# `make bench ONLY="hang lease"` runs those, and keeps the other results.
bench: setup release
	.ci/setup-guests
	released=$$(CARGO="$(CARGO)" .ci/build-released) && \
	  $(AS_ROOT) $(TARGET)/release/picket-jepsen bench run --out $(TARGET)/bench --released "$$released" $(ONLY)
	$(TARGET)/release/picket-jepsen bench report $(TARGET)/bench

# What is shipped. Each program carries its C library, and so runs on hosts that have an older one, or none.
programs:
	$(CARGO) rustc --locked --release -p picket --bin picket -- -C target-feature=+crt-static
	$(CARGO) rustc --locked --release -p picket-agent --bin picket-agent -- -C target-feature=+crt-static

# With FROM=DIR, these two pack the programs in DIR, and build none.
packages: $(if $(FROM),,programs)
	deploy/packages/build $(or $(FROM),$(TARGET)/release) $(TARGET)/packages $(FORMATS)

# `make dist IMAGE=REPOSITORY` names the images, in the chart too. It needs buildah, mmdebstrap, rpmbuild and helm.
dist: $(if $(FROM),,programs)
	$(AS_ROOT) env IMAGE="$(IMAGE)" deploy/dist $(or $(FROM),$(TARGET)/release) dist
