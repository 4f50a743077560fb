"""A platform plug-in that lets vLLM's CUDA wheel run on a CPU, with Triton's interpreter."""

import os


def plug_in():
    return "vllm_cpu_platform.Platform" if os.environ.get("TRITON_INTERPRET") else None
