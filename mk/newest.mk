# The adapters' tests again, in an environment with the newest torch and transformers.

NEWEST ?= $(CURDIR)/build/newest
NEWEST_TESTS := $(addprefix tests/python/,cache/test_rope_config.py \
  $(patsubst %,integrations/test_%*.py,diffusers distributed flash_attn pretrained rope torch transformers))

.PHONY: test-newest

test-full: test-newest

test-newest: build $(NEWEST)/installed ## Test the adapters with the newest torch and transformers
	OMP_WAIT_POLICY=passive PYTHONPATH=$(CURDIR)/python \
	  $(NEWEST)/bin/python -m pytest -q --timeout 1200 -m '' $(NEWEST_TESTS) $(PYTEST_ARGS)

$(NEWEST)/installed: requirements/newest.txt requirements/build.txt
	$(PYTHON) -m venv $(NEWEST)
	$(NEWEST)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile \
	  $(addprefix -r ,$^)
	touch $@
