# SPDX-License-Identifier: GPL-2.0
#
# The entry points. Kbuild reads the file Kbuild, not this one.

KDIR ?= /lib/modules/$(shell uname -r)/build

.PHONY: all module tool static install uninstall deb rpm image docs demo check test test-deep test-kernels test-install test-packages test-kubernetes soak fuzz bench clean

all: module tool

module:
	+@scripts/build-module "$(KDIR)" build $(if $(RUSTC),RUSTC="$(RUSTC)") $(if $(CLIPPY),CLIPPY=$(CLIPPY))

tool:
	@scripts/build-tool build

static:
	@scripts/build-tool --static build/static

install uninstall: export DESTDIR := $(DESTDIR)
install uninstall: export PREFIX := $(PREFIX)

install:
	@scripts/install

uninstall:
	@scripts/install --undo

deb:
	@scripts/deb

rpm:
	@scripts/rpm

image:
	@scripts/image

docs:
	@scripts/docs

demo:
	@scripts/demo

check:
	@scripts/test host

test:
	@scripts/test host stock

test-deep:
	@scripts/test deep

test-kernels:
	@$(if $(TREE),UNCORE_TREE="$(TREE)") scripts/test-kernels $(or $(KERNELS),$(if $(TREE),tree))

test-install: deb
	@scripts/test-install

test-packages: rpm
	@scripts/test-packages

test-kubernetes: image
	@scripts/test-kubernetes

soak:
	@scripts/soak $(if $(MINUTES),--minutes "$(MINUTES)") $(if $(SEED),--seed "$(SEED)") \
		$(if $(OPERATIONS),--operations "$(OPERATIONS)") \
		$(if $(KERNELS),--kernels "$(KERNELS)") $(if $(PARTS),--parts "$(PARTS)")

fuzz:
	@scripts/fuzz $(if $(SECONDS),--seconds "$(SECONDS)") $(if $(SEED),--seed "$(SEED)") $(PARTS)

bench:
	@scripts/bench $(PARTS)

# Downloads and kernel metadata stay: other checkouts share them.
clean:
	@bash -c '. scripts/lib.sh && rm -rf build tools/target "$$objects"'
