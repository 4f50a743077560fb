# What a release publishes.

.PHONY: dist

DIST ?= dist

# The wheel is built from the sdist. auditwheel gives it the oldest manylinux tag that it can have,
# and fails if it can have none.
dist: $(VENV)/dist.stamp ## Build an sdist and a manylinux wheel into dist/
	rm -rf build/dist
	$(VENV)/bin/python -m build --outdir build/dist -Ccmake.define.FOVEAL_BUNDLE_OPENMP=ON
	$(VENV)/bin/auditwheel repair --wheel-dir $(DIST) build/dist/*.whl
	cp build/dist/*.tar.gz $(DIST)/
