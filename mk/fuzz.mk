FUZZ_SECONDS ?= 20

.PHONY: fuzz-kernel-files

# The seed is the header of an empty bundle.
fuzz-kernel-files: ## Fuzz the parser of cache entries and bundles with libFuzzer
	@tools/require.sh 'ls $$(clang++-14 --print-runtime-dir)/libclang_rt.fuzzer*' clang-14 libclang-rt-14-dev
	mkdir -p build/fuzz/archives
	printf 'FOVEALKB\1\0\0\0\0\0\0\0\0\0\0\0' > build/fuzz/archives/empty
	clang++-14 -std=c++20 -O1 -g1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
	  -Iinclude -Isrc tests/fuzz/archive_fuzzer.cpp src/cuda/host/archive.cpp -o build/fuzz/archive
	build/fuzz/archive build/fuzz/archives -max_len=512 -max_total_time=$(FUZZ_SECONDS) \
	  -artifact_prefix=build/fuzz/ -verbosity=0 -print_final_stats=1
