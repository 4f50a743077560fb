# The plug-ins inside the real vLLM and SGLang. Each host is laid over the test environment.

HOSTS := vllm-0.26.0 vllm-0.36.0 sglang-1.0.1
HOSTS_BUILD := $(CURDIR)/build/hosts
HOST_TESTS := $(HOSTS:%=test-host-%)

.PHONY: test-hosts $(HOST_TESTS)

test-full: test-hosts

test-hosts: $(HOST_TESTS) ## Install vLLM and SGLang, and generate through foveal in each

$(HOST_TESTS): test-host-%: build $(HOSTS_BUILD)/%/installed $(HOSTS_BUILD)/common/installed
	PYTHONPATH=$(HOSTS_BUILD)/$*:$(HOSTS_BUILD)/common \
	  $(PYTEST) -m full tests/python/hosts/test_$(firstword $(subst -, ,$*))*.py $(PYTEST_ARGS)

$(HOSTS_BUILD)/common/installed: requirements/hosts.txt $(VENV)/test.stamp
	rm -rf $(@D)
	$(PIP) --no-deps --target $(@D) -r $<
	touch $@

$(HOSTS_BUILD)/%/installed: | $(VENV)/build.stamp
	$(PIP) --no-deps --upgrade --target $(@D) $(subst -,==,$*)
	touch $@
