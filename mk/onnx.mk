# The ONNX Runtime operator: its headers, and the fuzzing of its attributes.

.PHONY: onnxruntime-headers fuzz-onnx

test-headers: onnxruntime-headers
test-full: fuzz-onnx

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

FUZZ_ONNX_SECONDS ?= 60
FUZZ_ONNX_SOURCES := tests/fuzz/onnx_attributes_fuzzer.cpp \
  $(addprefix bindings/onnxruntime/,arrangement.cpp attributes.cpp) \
  $(addprefix src/core/,extent.cpp index_map.cpp index_map_text.cpp tensor.cpp text.cpp)

fuzz-onnx: ## Fuzz the ONNX Runtime operator's attributes
	@tools/require.sh 'test -f "$$(clang++-14 --print-runtime-dir)/libclang_rt.fuzzer-$$(uname -m).a"' \
	  clang-14 libclang-rt-14-dev
	mkdir -p build/fuzz/onnx_corpus
	clang++-14 -std=c++20 -O1 -g1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
	  -Iinclude -Isrc -Ibindings/onnxruntime $(FUZZ_ONNX_SOURCES) -o build/fuzz/onnx_attributes
	build/fuzz/onnx_attributes -max_total_time=$(FUZZ_ONNX_SECONDS) -timeout=10 -verbosity=0 \
	  -print_final_stats=1 -artifact_prefix=build/fuzz/ build/fuzz/onnx_corpus tests/fuzz/onnx_attributes
