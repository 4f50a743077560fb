"""The tests whose calls Hopper's own kernels do not take. Any other refusal fails its test.

`pytest --backend hopper --plan-only` checks this list with no GPU.
"""

from fnmatch import fnmatchcase


def _attention_sweep(*seeds):
    tests = ("test_attention_sweep.py::test_sweep", "test_serving.py::test_chunks_with*")
    return [f"{test}[hopper-*-{seed:03}-*" for test in tests for seed in seeds]


# By the reason that the message must give. A name may hold `*`.
EXPECTED = {
    "needs f16, bf16 or e4m3 queries": [
        "test_attention_sweep.py::test_sweep[hopper-*-f32-*",
        "test_serving.py::test_chunks_with*[hopper-*-f32-*",
    ],
    "needs the same q_scale": _attention_sweep(10, 65),
    "contiguous and aligned to 16 bytes": _attention_sweep(11, 32, 38, 45, 48, 53),
    "gathers only multiples of 16 channels": _attention_sweep(12, 27, 64, 68, 71),
    "under e4m3 queries, takes only e4m3 caches": _attention_sweep(54),
    "takes head sizes up to 256": ["test_attention_sweep.py::test_large_heads[hopper-*-prefill]"],
    "needs float16 or bfloat16 operands": ["test_matmul_sweep.py::test_sweep[hopper-*-f32-*"],
}


def is_expected(test, message):
    """`test` is pytest's name for it."""
    return any(
        reason in message and fnmatchcase(test, "*" + name.replace("[", "[[]"))
        for reason, names in EXPECTED.items()
        for name in names
    )
