# The manual as a site.

.PHONY: docs

MANUAL := README.md CHANGELOG.md LICENSE docs examples \
  $(wildcard src/kernels/*/README.md src/kernels/*/*/README.md)

# MkDocs reads one folder, so the pages are copied into one under the paths that their links use.
docs: $(VENV)/docs.stamp ## Build the manual into build/site/; fail on a broken link
	rm -rf build/manual && mkdir -p build/manual
	cp -r --parents $(MANUAL) build/manual
	$(VENV)/bin/mkdocs build
