# The kernels for compute capability 8.0, with no GPU: their source runs on the CPU.

SHIM := $(CURDIR)/tests/cuda_shim
SHIM_FOLDER := $(CURDIR)/build/cuda-shim
SHIM_CXX = $(CXX) -std=c++20 -march=x86-64-v3 -ffp-contract=off -fno-strict-aliasing -fPIC -shared \
  -I$(SHIM) -I$(CURDIR)/src
SHIM_QUICK := test_positions or test_refusals or test_a_key_counts or test_dropout[ \
  or (test_each_tile_over and 16]) or test_a_gpu_reports or (test_e5m2 and tokens and -f16) \
  or test_a_nan_weight

# $(call shim_pytest,ARGUMENTS)
shim_pytest = LD_LIBRARY_PATH=$(SHIM_FOLDER) FOVEAL_NVRTC=$(SHIM_FOLDER)/libcuda.so.1 \
  FOVEAL_CACHE_DIR=$(SHIM_FOLDER)/cache \
  SHIM_BUILD='$(SHIM_CXX) -O1 -fno-extern-tls-init -fno-gnu-unique -Wl,-Bsymbolic -include builtins.h "$$SOURCE" \
    $(SHIM_FOLDER)/libcuda.so.1 -o "$$SOURCE.so"' \
  $(PYTEST) -n $(JOBS) --dist worksteal --backend cuda $(1) $(PYTEST_ARGS) \
  tests/python/conformance tests/python/cuda/test_backward.py tests/python/cuda/test_few_rows.py

.PHONY: test-cuda-shim test-cuda-shim-quick

test-full: test-cuda-shim

test-cuda-shim: build $(VENV)/test.stamp $(SHIM_FOLDER)/libcuda.so.1 ## Run the Ampere kernels' source on the CPU
	$(call shim_pytest,-k cuda)

test-cuda-shim-quick: build $(VENV)/test.stamp $(SHIM_FOLDER)/libcuda.so.1 ## A few of those tests
	$(call shim_pytest,-k 'cuda and ($(SHIM_QUICK))')

# The kernel cache cannot see that the shim has changed.
$(SHIM_FOLDER)/libcuda.so.1: $(shell find $(SHIM) -type f) tests/support/fibre.h
	rm -rf $(@D) && mkdir -p $(@D)
	$(SHIM_CXX) -O2 -Wall -Wl,-soname,$(@F) $(filter %.cpp,$^) -o $@
