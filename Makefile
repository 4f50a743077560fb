# Each target installs what it needs into .venv/ and build/. `make help` lists them.

PYTHON ?= python3
JOBS ?= $(shell nproc)
PYTEST_ARGS ?=

VENV := $(CURDIR)/.venv
export PATH := $(VENV)/bin:$(PATH)
PIP := $(VENV)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile
CONFIGURE := cmake -G Ninja --log-level=WARNING
# Test processes share the cores, so their idle threads must sleep. They compile GPU kernels with the
# NVRTC that torch brings.
TEST_ENV = OMP_WAIT_POLICY=passive \
  LD_LIBRARY_PATH="$${LD_LIBRARY_PATH:+$$LD_LIBRARY_PATH:}$$(echo $(VENV)/lib/python3*/site-packages/nvidia/cu13/lib)"
PYTEST = $(TEST_ENV) $(VENV)/bin/python -m pytest -q --timeout 1200
CTEST = $(TEST_ENV) ctest --output-on-failure --no-tests=error -j $(JOBS)
HAS_GPU := $(wildcard /dev/nvidiactl)
MAKEFLAGS += --no-print-directory

.PHONY: help build demo test test-full test-gpu test-sanitizers lint format clean
.PHONY: test-configure test-build test-setup

help:
	@grep -h '^[a-z-]*:.*##' $(MAKEFILE_LIST) | sed 's/:.*## /\t/' | expand -t 22

build: $(VENV)/build.stamp ## Build the library and the Python package
	$(CONFIGURE) -B build -DFOVEAL_BUILD_PYTHON=ON -DPython_EXECUTABLE=$(VENV)/bin/python
	cmake --build build -j $(JOBS) --target python_package

demo: build $(if $(HAS_GPU),$(VENV)/gpu.stamp) ## Run attention, check it and print its speed
	$(VENV)/bin/foveal demo

test: test-setup ## Run the C++ and Python tests
	$(CTEST) --test-dir build
	$(PYTEST) -n $(JOBS) --maxprocesses 8 --dist worksteal $(PYTEST_ARGS)

test-full: test ## Also the slow tests: pretrained models, huge cases, packaging
	$(PYTEST) -m full $(PYTEST_ARGS)

test-gpu: test-setup ## Run all that uses an NVIDIA GPU; fail if there is none
	$(VENV)/bin/python -c 'import foveal; print(foveal.device_model("cuda"))'
	$(CTEST) --test-dir build
	$(PYTEST) -n $(JOBS) --maxprocesses 8 --dist worksteal -m 'gpu and not download' $(PYTEST_ARGS)

# $(call sanitized,FOLDER,SANITIZERS,TARGETS)
define sanitized
	$(CONFIGURE) -B $(1) -DFOVEAL_BUILD_TESTS=ON -DCMAKE_BUILD_TYPE=None \
	  -DCMAKE_CXX_FLAGS='-O1 -g1 -fsanitize=$(2) -fno-sanitize-recover=all'
	cmake --build $(1) -j $(JOBS) --target $(3)
endef

# TSan cannot see into OpenMP's runtime, so the callers are the only threads.
test-sanitizers: SANITIZERS := address,undefined
test-sanitizers: $(VENV)/build.stamp ## C++ tests under ASan and UBSan; threaded ones under TSan
	$(call sanitized,build/asan,$(SANITIZERS),cpp_tests)
	ASAN_OPTIONS=protect_shadow_gap=0 $(CTEST) --test-dir build/asan
	$(call sanitized,build/tsan,thread,api_tests runtime_tests schedule_tests)
	OMP_NUM_THREADS=1 GTEST_FILTER='*Thread*:*Concurrent*' \
	  $(CTEST) --test-dir build/tsan -R '^(api|runtime|schedule)$$'

CXX_FILES = $(shell find bindings examples include src tests -name '*.h' -o -name '*.cpp' -o -path 'examples/*.c')

lint: test-configure $(VENV)/test.stamp ## Check formatting, includes, types and clang-tidy
	@tools/require.sh 'command -v clang-format-14 && command -v clang-tidy-14' clang-format-14 clang-tidy-14
	@clang-format-14 --dry-run --Werror $(CXX_FILES)
	$(VENV)/bin/python tools/check_includes.py
	$(VENV)/bin/ruff format --check --quiet
	$(VENV)/bin/ruff check --quiet
	$(VENV)/bin/mypy
	$(VENV)/bin/python tools/clang_tidy.py build --jobs $(JOBS)

format: $(VENV)/test.stamp ## Reformat the sources
	@clang-format-14 -i $(CXX_FILES)
	$(VENV)/bin/ruff format --quiet

clean: ## Remove the build, and keep .venv
	rm -rf build python/foveal/*.so

test-configure: $(VENV)/build.stamp
	$(CONFIGURE) -B build -DFOVEAL_BUILD_PYTHON=ON -DPython_EXECUTABLE=$(VENV)/bin/python \
	  -DFOVEAL_BUILD_TESTS=ON

test-build: test-configure
	cmake --build build -j $(JOBS) --target all python_package

# The packages download while the compiler works.
test-setup: $(VENV)/build.stamp
	@$(MAKE) -j 2 $(VENV)/test.stamp test-build

# An environment that imports foveal from this checkout, and has its command.
$(VENV)/build.stamp: requirements/build.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) -r $< $(foreach tool,cmake ninja,$(if $(shell command -v $(tool)),,$(tool)))
	echo $(CURDIR)/python > "$$(echo $(VENV)/lib/python3*/site-packages)/foveal.pth"
	printf '#!/bin/sh\nexec $(VENV)/bin/python -m foveal "$$@"\n' > $(VENV)/bin/foveal
	chmod +x $(VENV)/bin/foveal
	touch $@

$(VENV)/%.stamp: requirements/%.txt $(VENV)/build.stamp
	$(PIP) -r $< -c requirements/build.txt
	touch $@

include $(wildcard mk/*.mk)
