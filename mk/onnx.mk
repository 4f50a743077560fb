# The headers that the ONNX Runtime operator is built with.

.PHONY: onnxruntime-headers

test-headers: onnxruntime-headers

# cmake/parts/onnxruntime.cmake looks in these two places.
onnxruntime-headers: $(if $(ONNXRUNTIME_ROOT),,build/onnxruntime/fetched) ## Fetch ONNX Runtime's headers

build/onnxruntime/fetched:
	@command -v micromamba >/dev/null || { \
	  echo "ONNX Runtime's headers come from conda-forge, and micromamba is missing." >&2; \
	  echo "Install it, or unpack an ONNX Runtime release and set ONNXRUNTIME_ROOT to it." >&2; \
	  exit 1; }
	rm -rf $(@D)
	micromamba create --quiet --yes --no-deps --prefix $(CURDIR)/$(@D) --channel conda-forge \
	  'onnxruntime-cpp=*=*cpu'
	touch $@
