# Run `make docs`, which gathers the pages into docs_dir first.
site_name: foveal
docs_dir: build/manual
site_dir: build/site
use_directory_urls: false  # So that the site can be read from disk.
theme: mkdocs
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: README.md
  - Getting started:
      - Installing: docs/install.md
      - Tutorial: docs/tutorial.md
      - Changelog: CHANGELOG.md
  - Hosts:
      - Overview: docs/adapters.md
      - vLLM and SGLang: docs/serving.md
      - transformers: docs/transformers.md
      - diffusers: docs/diffusers.md
      - PyTorch: docs/pytorch.md
      - flash_attn: docs/flash-attn.md
      - JAX: docs/jax.md
      - ONNX: docs/onnx.md
      - OpenVINO: docs/openvino.md
      - LMCache: docs/lmcache.md
      - Several devices: docs/distributed.md
  - How to:
      - Train: docs/training.md
      - Keep a KV cache: docs/caches.md
      - Move cached keys: docs/rope.md
      - Prepare masks: docs/masks.md
      - Run a whole layer: docs/layer.md
      - Quantised weights and experts: docs/quantised.md
      - Write your own functions: docs/functions.md
      - Deploy: docs/deployment.md
      - Benchmark: docs/benchmarks.md
      - Tune the planner: docs/tuning.md
  - Reference:
      - Semantics: docs/semantics.md
      - Python: docs/python.md
      - C: docs/c.md
      - C++: docs/cpp.md
      - The command: docs/cli.md
      - Environment variables: docs/environment.md
      - Performance: docs/performance.md
      - Glossary: docs/glossary.md
  - Back ends:
      - Overview: docs/backends.md
      - CPU: docs/cpu.md
      - SYCL: docs/sycl.md
      - AMD: docs/hip.md
  - Design:
      - Architecture: docs/architecture.md
      - Scheduling: docs/scheduling.md
      - Testing: docs/testing.md
  - Kernels:
      - Hopper prefill: src/kernels/attention/hopper/README.md
      - CUDA decode: src/kernels/attention/decode/README.md
      - Latent attention: src/kernels/attention/latent/README.md
      - Mixed batches: src/kernels/attention/mixed/README.md
      - Shared prefixes: src/kernels/attention/prefixed/README.md
      - Ampere attention: src/kernels/attention/ampere/README.md
      - Hopper backward: src/kernels/attention/hopper_backward/README.md
      - Ampere backward: src/kernels/attention/ampere_backward/README.md
      - CPU attention: src/kernels/attention/cpu/README.md
      - Xe attention: src/kernels/attention/xe/README.md
      - SYCL attention: src/kernels/attention/sycl/README.md
      - CDNA attention: src/kernels/attention/cdna/README.md
      - Hopper matmul: src/kernels/matmul/hopper/README.md
      - Hopper weights: src/kernels/matmul/hopper_weights/README.md
      - Ampere matmul: src/kernels/matmul/ampere/README.md
      - Ampere weights: src/kernels/matmul/ampere_weights/README.md
      - Few rows: src/kernels/matmul/few_rows/README.md
      - CPU matmul: src/kernels/matmul/cpu/README.md
      - Xe matmul: src/kernels/matmul/xe/README.md
      - SYCL matmul: src/kernels/matmul/sycl/README.md
      - CDNA matmul: src/kernels/matmul/cdna/README.md
      - Transfer and merge: src/kernels/transfer/README.md
      - RMSNorm: src/kernels/norm/README.md
      - Cache copy: src/kernels/cache_copy/README.md
      - Mask scan: src/kernels/mask_scan/README.md
      - Function scan: src/kernels/function_scan/README.md
      - Strided copy: src/kernels/copy/README.md
