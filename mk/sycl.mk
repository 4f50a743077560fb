# The SYCL back end, built and run with a toolchain of its own under build/sycl/.

SYCL_VERSION := 2025.3.2
# It must be built for the same release of the SYCL runtime.
SYCL_DPCTL := dpctl==0.21.1
SYCL_BUILD := $(CURDIR)/build/sycl
SYCL_ROOT ?= $(SYCL_BUILD)/toolchain
OCLOC ?= $(SYCL_BUILD)/ocloc/ocloc
SYCL_MARKS ?= not full
# libfoveal_sycl.so with a stand-in for DPAS and the block loads, which no CPU has.
SYCL_LIBRARY ?= stand_in.so

# conda's CPU driver needs conda's libstdc++.
SYCL_ENV := LD_LIBRARY_PATH=$(SYCL_ROOT)/lib PYTHONPATH=$(SYCL_BUILD)/python \
  FOVEAL_SYCL_LIBRARY=$(SYCL_BUILD)/$(SYCL_LIBRARY) \
  SYCL_CACHE_PERSISTENT=1 SYCL_CACHE_DIR=$(SYCL_BUILD)/cache
SYCL_PYTEST = $(SYCL_ENV) $(PYTEST) --backend sycl -k sycl -m '$(SYCL_MARKS)' $(PYTEST_ARGS)

.PHONY: test-sycl test-sycl-full sycl-libraries sycl-conformance sycl-caches sycl-isa sycl-dpas

# Most of the tests' time is the driver's, compiling kernels. So they run as two jobs that need
# different kernels, and those that need the same ones again come last.
test-sycl: $(VENV)/build.stamp ## Install Intel's compilers and CPU driver; test the SYCL back end
	@$(MAKE) -j 4 build $(VENV)/test.stamp sycl-libraries $(SYCL_BUILD)/python/installed $(OCLOC)
	@$(MAKE) -j 2 --output-sync=target sycl-conformance sycl-caches sycl-isa sycl-dpas

sycl-conformance:
	$(SYCL_PYTEST) tests/python/conformance

sycl-caches: $(SYCL_BUILD)/queues
	$(SYCL_PYTEST) tests/python/cache
	$(SYCL_ENV) $< --gtest_brief=1

sycl-isa:
	$(SYCL_ENV) SYCL_ROOT=$(SYCL_ROOT) OCLOC=$(OCLOC) $(PYTEST) -m '$(SYCL_MARKS)' $(PYTEST_ARGS) \
	  tests/python/oneapi/test_isa.py

sycl-dpas:
	$(SYCL_PYTEST) tests/python/oneapi

# A CPU runs only the plain kernels of the real library.
test-sycl-full: ## Also the huge cases and every build, and the conformance suite without DPAS
	@$(MAKE) test-sycl SYCL_MARKS=
	@$(MAKE) sycl-conformance SYCL_LIBRARY=libfoveal_sycl.so

test-full: test-sycl-full

sycl-libraries: $(SYCL_ROOT)/bin/icpx
	$(CONFIGURE) -B $(SYCL_BUILD) -DFOVEAL_SYCL_COMPILER=$< -DFOVEAL_SYCL_STAND_INS=ON
	cmake --build $(SYCL_BUILD) -j $(JOBS) --target foveal_sycl_tests

$(SYCL_BUILD)/ocloc/ocloc:
	tools/fetch_ocloc.sh $(@D)

$(SYCL_ROOT)/bin/icpx:
	@command -v micromamba >/dev/null || { \
	  echo "Intel's SYCL toolchain comes from conda-forge, and micromamba is missing." >&2; \
	  echo "Install it, or set SYCL_ROOT to a folder that has bin/icpx and lib/libsycl.so." >&2; \
	  exit 1; }
	micromamba create --quiet --yes --prefix $(SYCL_ROOT) --channel conda-forge \
	  dpcpp_linux-64=$(SYCL_VERSION) intel-opencl-rt=$(SYCL_VERSION)

# Without its dependencies, which are a second copy of the runtime.
$(SYCL_BUILD)/python/installed:
	$(PIP) --no-deps --upgrade --target $(@D) $(SYCL_DPCTL)
	touch $@

# Built as a user's program is: by icpx, against the public headers and libfoveal.so.
$(SYCL_BUILD)/queues: tests/runtime/sycl/queues.cpp $(wildcard include/foveal/*.h)
	@tools/require.sh 'echo "#include <gtest/gtest.h>" | $(CXX) -E -x c++ -' libgtest-dev
	$(SYCL_ROOT)/bin/icpx -fsycl -std=c++20 -Iinclude $< -o $@ -lgtest_main -lgtest \
	  --gcc-install-dir=$(dir $(shell $(CXX) -print-libgcc-file-name)) \
	  -Lbuild -lfoveal -Wl,-rpath,$(CURDIR)/build
