# The OpenVINO extension as a user gets it: from a plain pip install, beside OpenVINO's converters.

OPENVINO ?= $(CURDIR)/build/openvino
OPENVINO_PIP := $(OPENVINO)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile

.PHONY: test-openvino

test-full: test-openvino

test-openvino: $(OPENVINO)/installed ## Install foveal with pip, and run pretrained models in OpenVINO
	$(OPENVINO_PIP) '.[openvino]'
	env -u PYTHONPATH $(OPENVINO)/bin/python -m pytest -q --timeout 1200 -m '' \
	  tests/python/openvino_pass $(PYTEST_ARGS)

$(OPENVINO)/installed: requirements/openvino.txt
	$(PYTHON) -m venv $(OPENVINO)
	$(OPENVINO_PIP) -r $<
	touch $@
