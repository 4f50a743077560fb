# Checkpoints from the standard quantisers, in an environment of their own: they pin many packages.

QUANTISERS ?= $(CURDIR)/build/quantisers

.PHONY: test-quantisers

test-full: test-quantisers

test-quantisers: build $(QUANTISERS)/installed ## Load what llm-compressor and GPTQModel write
	OMP_WAIT_POLICY=passive TORCHDYNAMO_DISABLE=1 GPTQMODEL_CPU_WORKERS=2 PYTHONPATH=$(CURDIR)/python \
	  $(QUANTISERS)/bin/python -m pytest -q --timeout 1200 -m '' tests/python/quantisers $(PYTEST_ARGS)

$(QUANTISERS)/installed: requirements/quantisers.txt requirements/gpu.txt requirements/build.txt
	$(PYTHON) -m venv $(QUANTISERS)
	$(QUANTISERS)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile \
	  $(addprefix -r ,$^)
	touch $@
