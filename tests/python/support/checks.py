"""Runs a call on a back end and holds it to the reference."""

from support import reference
from support.arrays import describe
from support.backends import unwritten

SCHEDULES = (
    {"schedule": "data_parallel"},
    {"schedule": "split_k", "splits": 3},
    {"schedule": "stream_k"},
)

# They change how a result is computed or stored, not what it is.
_NOT_MEANING = {
    "out", "out_dtype", "schedule", "splits", "tile", "candidate", "compute_units",
    "max_seqlen_q", "max_seqlen_k", "batch_invariant", "deterministic", "shared_prefix",
}  # fmt: skip


def meaning_of(arguments):
    return {name: value for name, value in arguments.items() if name not in _NOT_MEANING}


def _check(backend, operation, compare, dtype, arguments, plans):
    expected = getattr(reference, operation)(**meaning_of(arguments))
    for plan in plans:
        call = {**arguments, **plan}
        if "out" in call:
            call["out"][...] = unwritten((), call["out"].dtype)
        try:
            actual = getattr(backend, operation)(**call)
        except Exception as error:
            error.add_note(describe(call))
            raise
        compare(actual, expected, dtype, f"{backend.describe_last_plan()}\n{describe(call)}")
    return actual


def check_attention(backend, q, k, v, *, plans=({},), **options):
    """Once with each of `plans`, which are further options. Returns the last (out, lse)."""
    arguments = {"q": q, "k": k, "v": v, **options}
    return _check(backend, "attention", reference.assert_attention_close, q.dtype, arguments, plans)


def check_matmul(backend, a, b, *, plans=({},), **options):
    arguments = {"a": a, "b": b, **options}
    return _check(backend, "matmul", reference.assert_close, a.dtype, arguments, plans)


def every_build(backend, *arrays, schedule=None, **options):
    """Options that force each kernel, variant and tile on offer under a schedule."""
    schedule = schedule or {}
    builds = {}
    for index, one in enumerate(backend.explain(*arrays, **schedule, **options).candidates):
        builds.setdefault((one.kernel, one.variant, one.tile, one.stages), index)
    return [{**schedule, "candidate": index} for index in builds.values()]


def every_plan(backend, *arrays, **options):
    return [
        plan
        for schedule in SCHEDULES
        for plan in every_build(backend, *arrays, schedule=schedule, **options)
    ]
