# libFuzzer on the parsers that foveal has of its own.

FUZZ_SECONDS ?= 20

.PHONY: fuzz-kernel-files fuzz-onnx

test-full: fuzz-kernel-files fuzz-onnx

# $(call fuzz,NAME,SOURCES,ARGUMENTS) builds and runs tests/fuzz/NAME_fuzzer.cpp.
define fuzz
	@tools/require.sh 'ls $$(clang++-14 --print-runtime-dir)/libclang_rt.fuzzer*' clang-14 libclang-rt-14-dev
	mkdir -p build/fuzz/$(1)_corpus
	clang++-14 -std=c++20 -O1 -g1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
	  -Iinclude -Isrc -Ibindings/onnxruntime tests/fuzz/$(1)_fuzzer.cpp $(2) -o build/fuzz/$(1)
	build/fuzz/$(1) -max_total_time=$(FUZZ_SECONDS) -timeout=10 -verbosity=0 -print_final_stats=1 \
	  -artifact_prefix=build/fuzz/ build/fuzz/$(1)_corpus $(3)
endef

# The seed is the header of an empty bundle.
fuzz-kernel-files: ## Fuzz the parser of cache entries and bundles
	mkdir -p build/fuzz/archive_corpus
	printf 'FOVEALKB\1\0\0\0\0\0\0\0\0\0\0\0' > build/fuzz/archive_corpus/empty
	$(call fuzz,archive,src/runtime/jit/archive.cpp,-max_len=512)

ONNX_ATTRIBUTE_SOURCES := bindings/shared/arrangement.cpp bindings/onnxruntime/attributes.cpp \
  $(addprefix src/base/,extent.cpp index_map.cpp index_map_text.cpp tensor.cpp text.cpp)

fuzz-onnx: ## Fuzz the ONNX Runtime operator's attributes
	$(call fuzz,onnx_attributes,$(ONNX_ATTRIBUTE_SOURCES),tests/fuzz/onnx_attributes)
