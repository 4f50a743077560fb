# The SYCL back end, built and run with a toolchain of its own under build/sycl/.

SYCL_VERSION := 2025.3.2
# It must be built for the same release of the SYCL runtime.
SYCL_DPCTL := dpctl==0.21.1
SYCL_BUILD := $(CURDIR)/build/sycl
SYCL_ROOT ?= $(SYCL_BUILD)/toolchain
SYCL_MARKS ?= not full

# conda's CPU driver needs conda's libstdc++.
SYCL_ENV := LD_LIBRARY_PATH=$(SYCL_ROOT)/lib PYTHONPATH=$(SYCL_BUILD)/python \
  FOVEAL_SYCL_LIBRARY=$(SYCL_BUILD)/libfoveal_sycl.so \
  SYCL_CACHE_PERSISTENT=1 SYCL_CACHE_DIR=$(SYCL_BUILD)/cache
SYCL_PYTEST = $(SYCL_ENV) $(PYTEST) --backend sycl -k sycl -m '$(SYCL_MARKS)' $(PYTEST_ARGS)

.PHONY: test-sycl test-sycl-full sycl-library sycl-conformance sycl-caches

# Half of the tests' time is the driver's, compiling kernels. So they run as two jobs that need
# different kernels.
test-sycl: $(VENV)/build.stamp ## Install Intel's compiler and CPU driver; test the SYCL back end
	@$(MAKE) -j 3 build $(VENV)/test.stamp sycl-library $(SYCL_BUILD)/python/installed
	@$(MAKE) -j 2 --output-sync=target sycl-conformance sycl-caches

sycl-conformance:
	$(SYCL_PYTEST) tests/python/conformance

sycl-caches: $(SYCL_BUILD)/queues
	$(SYCL_PYTEST) tests/python/cache tests/python/oneapi
	$(SYCL_ENV) $< --gtest_brief=1

test-sycl-full: ## Also the huge cases
	@$(MAKE) test-sycl SYCL_MARKS=

sycl-library: $(SYCL_ROOT)/bin/icpx
	$(CONFIGURE) -B $(SYCL_BUILD) -DFOVEAL_SYCL_COMPILER=$<
	cmake --build $(SYCL_BUILD) -j $(JOBS) --target foveal_sycl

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
