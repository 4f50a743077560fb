# Checkpoints from the standard quantisers, in an environment of their own: they pin many packages.

QUANTISERS ?= $(CURDIR)/build/quantisers
QUANTISERS_PIP = $(QUANTISERS)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile

.PHONY: test-quantisers

test-full: test-quantisers

test-quantisers: build $(QUANTISERS)/installed ## Load what llm-compressor and GPTQModel write
	OMP_WAIT_POLICY=passive TORCHDYNAMO_DISABLE=1 GPTQMODEL_CPU_WORKERS=2 PYTHONPATH=$(CURDIR)/python \
	  $(QUANTISERS)/bin/python -m pytest -q --timeout 1200 -m '' tests/python/quantisers $(PYTEST_ARGS)

# In two steps, since GPTQModel pins an older NumPy than the build's.
$(QUANTISERS)/installed: requirements/quantisers.txt requirements/gpu.txt requirements/build.txt
	$(PYTHON) -m venv $(QUANTISERS)
	$(QUANTISERS_PIP) -r requirements/build.txt
	$(QUANTISERS_PIP) -r requirements/quantisers.txt -r requirements/gpu.txt
	touch $@
