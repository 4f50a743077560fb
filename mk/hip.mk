# The AMD back end, with no AMD GPU. Its tools and stand-ins go under build/hip/.

HIP_BUILD := $(CURDIR)/build/hip
# ROCm 7.0's compiler is of this release too.
HIP_LLVM := clang-20=20.1.8 lld=20.1.8 llvm-tools-20=20.1.8
# The newest hipRTC on conda-forge. It knows gfx942 but not gfx950.
HIP_ROCM := hip-runtime-amd=6.3.3
# The only package there with hiprtc.h. HIP 7.1's other headers come with torch, in triton.
HIP_RTC_HEADER := hip=2.7.2
HIP_TARGETS := gfx942 gfx950
HIP_QUICK := hip and (test_sweep and (003 or 006 or 010 or 012) or test_a_bad_length \
  or test_every_tile and d128-causal or test_patterns and sparse-boolmask or test_merge.py \
  or test_views_are_normed)

HIP_CXX = $(CXX) -std=c++20 -Wall -Wextra -Wno-missing-field-initializers -D__HIP_PLATFORM_AMD__ \
  -isystem $$(echo $(VENV)/lib/python3*/site-packages)/triton/backends/amd/include \
  -idirafter $(HIP_BUILD)/header/include
HIP_RTC_FLAGS := -std=c++20 -Wall -shared -fPIC \
  -DCLANG='"$(HIP_BUILD)/llvm/bin/clang-20"' -DSOURCES='"$(CURDIR)/tests/hip"'
HIP_STAND_INS := $(addprefix $(HIP_BUILD)/,libamdhip64.so libhiprtc_host.so libhiprtc_clang.so abi.stamp)

# $(call hip_pytest,TARGET)
hip_pytest = HIP_TOOLS=$(HIP_BUILD) STAND_IN_GPU=$(1) FOVEAL_HIP=$(HIP_BUILD)/libamdhip64.so \
  FOVEAL_HIPRTC=$(HIP_BUILD)/libhiprtc_host.so FOVEAL_CACHE_DIR=$(HIP_BUILD)/cache \
  $(PYTEST) --backend hip $(PYTEST_ARGS)
# $(call hip_read_code,TARGET)
hip_read_code = HIP_TOOLS=$(HIP_BUILD) STAND_IN_GPU=$(1) FOVEAL_CACHE_DIR=$(HIP_BUILD)/gpu-cache \
  FOVEAL_HIPRTC=$(HIP_BUILD)/$(if $(filter gfx942,$(1)),rocm/lib/libhiprtc.so.6,libhiprtc_clang.so) \
  $(PYTEST) $(PYTEST_ARGS) tests/python/hip/test_machine_code.py

.PHONY: test-hip test-hip-quick hip-setup

test-hip: hip-setup ## Test the AMD back end on stand-ins, and read its machine code
	@$(MAKE) -j $(JOBS) --keep-going --output-sync=target $(HIP_TARGETS:%=hip-all-%)

test-hip-quick: hip-setup ## A few of those tests
	@$(MAKE) -j $(JOBS) --keep-going --output-sync=target $(HIP_TARGETS:%=hip-quick-%)

hip-all-%:
	$(call hip_pytest,$*) -k hip tests/python/conformance tests/python/cache
	$(call hip_pytest,$*) -m '' tests/python/hip/test_runtime.py
	$(call hip_read_code,$*) -m ''

hip-quick-%:
	$(call hip_pytest,$*) -k '$(HIP_QUICK)' tests/python/conformance tests/python/cache
	$(call hip_pytest,$*) tests/python/hip/test_runtime.py
	$(call hip_read_code,$*)

hip-setup: $(VENV)/build.stamp
	@$(MAKE) -j 2 build $(VENV)/test.stamp $(addprefix $(HIP_BUILD)/,llvm.stamp rocm.stamp header.stamp)
	@$(MAKE) -j $(JOBS) $(HIP_STAND_INS)

$(HIP_BUILD)/llvm.stamp: PACKAGES := $(HIP_LLVM)
$(HIP_BUILD)/rocm.stamp: PACKAGES := $(HIP_ROCM)
$(HIP_BUILD)/header.stamp: PACKAGES := --no-deps $(HIP_RTC_HEADER)
$(HIP_BUILD)/%.stamp:
	@command -v micromamba >/dev/null || { \
	  echo "The AMD back end's tools come from conda-forge, and micromamba is missing." >&2; exit 1; }
	mkdir -p $(@D)
	flock $(@D) micromamba create --quiet --yes --prefix $(@D)/$* --channel conda-forge $(PACKAGES)
	touch $@

$(HIP_BUILD)/libamdhip64.so: $(addprefix tests/hip/,runtime.cpp machine.cpp machine.h) tests/support/fibre.h
	$(HIP_CXX) -O2 -march=x86-64-v3 -ffp-contract=fast -shared -fPIC $(filter %.cpp,$^) -o $@

# The kernel cache cannot see that the shim has changed.
$(HIP_BUILD)/libhiprtc_host.so: tests/hip/compiler.cpp $(wildcard tests/hip/*.h)
	rm -rf $(HIP_BUILD)/cache $(HIP_BUILD)/gpu-cache
	$(CXX) $(HIP_RTC_FLAGS) -DFOR_HOST $< -o $@

$(HIP_BUILD)/libhiprtc_clang.so: tests/hip/compiler.cpp
	$(CXX) $(HIP_RTC_FLAGS) $< -o $@

$(HIP_BUILD)/abi.stamp: tests/hip/abi_check.cpp $(wildcard src/runtime/hip/*.h src/runtime/jit/*.h)
	$(HIP_CXX) -Iinclude -Isrc -fsyntax-only $<
	touch $@
