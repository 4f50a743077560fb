"""score_mod and mask_mod on each back end, with every kind of cache and option."""

import numpy as np
import pytest

import foveal
from support import cases, reference
from support.arrays import BF16, F16, F32, normal, normals
from support.checks import SCHEDULES, check_attention, every_build, every_plan
from support.functions import RandomFunctions, variants
from support.gradients import check_gradients

pytestmark = pytest.mark.backends("cpu", "hopper", "cuda")
VARIANTS = {name: {"score_mod": s, "mask_mod": m} for name, (s, m) in variants(np).items()}


@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.parametrize(("q_len", "heads"), [(333, 2), (150, 6), (1, 6), (3, 2)])
def test_variants(backend, name, q_len, heads):
    q, k, v = normals(backend.wide, (2, q_len, heads, 32), *[(2, 421, 2, 32)] * 2)
    check_attention(backend, q, k, v, **VARIANTS[name])


@pytest.mark.parametrize("q_len", [260, 2])
def test_every_plan(backend, q_len):
    arrays = normals(BF16, (1, q_len, 4, 64), *[(1, 700, 2, 64)] * 2)
    options = {"score_mod": VARIANTS["table"]["score_mod"]}
    options["mask_mod"] = lambda b, h, q, k: (k // 150 != 2) & (abs(q + 300 - k) < 200 + 50 * h)
    plans = every_plan if backend.is_cpu else every_build
    check_attention(backend, *arrays, **options, plans=plans(backend, *arrays, **options))


BANDS = {
    "causal": (lambda b, h, q, k: q >= k, False),
    "window": (lambda b, h, q, k: (k <= q + 3) & (q - k < 70) & (-k < 80 - q), False),
    "both ways": (lambda b, h, q, k: abs(q - k) <= 65, False),
    "and more": (lambda b, h, q, k: (k // 50 != h) & (q + 2 > k) & (k % 3 != 0), True),
    "off the diagonal": (lambda b, h, q, k: (q > k) & (abs(q - k - 9) < 5), True),
    "either": (lambda b, h, q, k: (q >= k) | (k < 9), True),
    "steeper": (lambda b, h, q, k: q + q >= k, True),
}


@pytest.mark.parametrize("name", BANDS)
@pytest.mark.parametrize("options", [{}, {"window": (None, 40)}], ids=str)
def test_limits_on_the_distance(backend, name, options):
    """They become a window, if the call has none."""
    mask_mod, has_more = BANDS[name]
    arrays = normals(BF16, (2, 200, 2, 32), *[(2, 260, 2, 32)] * 2)
    options = options | {"mask_mod": mask_mod, "kv_starts": np.array([0, 33])}
    check_attention(backend, *arrays, **options)
    report = foveal.explain_attention(*arrays, **options, device="h100", tile=(128, 128))
    assert ("scanned" in report.candidates[0].variant) == (has_more or "window" in options)


@pytest.mark.backends("cpu")
def test_hoppers_kernel_leaves_a_long_function_to_the_general_one(backend):
    """Unrolled over a wide step, a real remainder's loops keep ptxas busy for most of an hour."""
    arrays = normals(F16, *[(1, 300, 2, 64)] * 3)

    def kernel(score_mod):
        report = foveal.explain_attention(*arrays, score_mod=score_mod, device="h100")
        return report.candidates[report.chosen].kernel

    assert (
        kernel(lambda s, b, h, q, k: np.tanh(s) + np.exp2(-h / 4) * (k % 3)) == "hopper_attention"
    )
    assert kernel(lambda s, b, h, q, k: s + q / 3 % 1.5) == "ampere_attention"


def _near(b, h, q, k):
    return (abs(q // 40 - k // 40) <= 2) & (abs(q % 40 - k % 40) <= 3 + h % 2)


@pytest.mark.backends("hopper", "cuda")
@pytest.mark.parametrize("starts", [None, [64, 7]])
@pytest.mark.parametrize(("heads", "dtype"), [(2, BF16), (6, F16), (8, BF16)])
def test_patches_that_admit_nothing_are_passed_over(backend, heads, dtype, starts):
    """The scores rise along the keys, so that rows must move their bases."""
    q, k, v = normals(dtype, (2, 400, heads, 64), *[(2, 470, 2, 64)] * 2)
    k = (k * np.linspace(12, 0.5, 470)[:, None, None]).astype(dtype)
    options = {"mask_mod": _near, "kv_starts": starts and np.array(starts)}
    plans = every_build(backend, q, k, v, **options) if heads == 6 else [{}]
    plans += [{"schedule": "split_k", "splits": 3}]
    check_attention(backend, q, k, v, **options, plans=plans)


@pytest.mark.backends("hopper", "cuda")
def test_a_scan_of_more_blocks_than_it_has_threads(backend):
    q, k, v = normals(BF16, (1, 130, 1, 16), *[(1, 40_000, 1, 16)] * 2)
    owner = np.arange(40_000)[None] // 300

    def mask_mod(b, h, q, k):
        return (owner[b, k] == q + 3) & (k % 7 != 0)

    check_attention(backend, q, k, v, mask_mod=mask_mod, schedule="data_parallel")


@pytest.mark.backends("cpu", "hopper")
@pytest.mark.parametrize("kv_heads", [4, 1])
def test_a_term_of_the_distance(backend, kv_heads):
    arrays = normals(BF16, (2, 300, 4, 64), *[(2, 421, kv_heads, 64)] * 2)
    (table,) = normals(F32, (2, 4, 721))
    options = {
        "score_mod": lambda s, b, h, q, k: (s + q % 3) * table[b, h, k - q + 300],
        "kv_starts": np.array([0, 21]),
    }
    check_attention(backend, *arrays, **options, plans=every_build(backend, *arrays, **options))


def _sweep(seeds, *marks):
    return [pytest.param(one, id=str(one), marks=marks) for one in cases.variants(seeds)]


@pytest.mark.backends("cpu", "cuda")
@pytest.mark.parametrize("variant", _sweep(range(28)) + _sweep(range(28, 200), pytest.mark.full))
def test_random_functions_with_every_other_option(backend, variant):
    functions = RandomFunctions(variant.seed, np)
    options = {"score_mod": functions.score_mod(), "mask_mod": functions.mask_mod()}
    check_attention(backend, **cases.draw_call(variant, 0), **options)


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("variant", _sweep(range(14)) + _sweep(range(14, 120), pytest.mark.full))
def test_gradients_pass_through_random_functions(backend, variant):
    functions = RandomFunctions(variant.seed + 1000, np)
    options = {"score_mod": functions.score_mod(), "mask_mod": functions.mask_mod()}
    check_gradients(backend, **cases.draw_call(variant, 0), **options, with_lse=True)


@pytest.mark.parametrize("most_queries", [150, 2])
def test_a_packed_batch_over_pages_counts_from_each_sequences_start(backend, most_queries):
    q, k, v = normals(BF16, (most_queries + 3, 4, 64), *[(60, 16, 2, 64)] * 2)
    check_attention(
        backend, q, k, v,
        cu_seqlens_q=np.array([0, 2, 2 + most_queries, 3 + most_queries], np.int32),
        page_table=np.random.default_rng(0).permutation(60).reshape(3, 20).astype(np.int32),
        kv_starts=np.array([70, 5, 0], np.int32), kv_lens=np.array([250, 300, 1], np.int32),
        score_mod=VARIANTS["alibi"]["score_mod"], plans=SCHEDULES,
        mask_mod=lambda b, h, q, k: (k < 3 + b) | (abs(k - q - 150) < 40),
    )  # fmt: skip


@pytest.mark.parametrize("q_len", [100, 2])
@pytest.mark.parametrize("kind", ["bool", "additive", "prepared"])
def test_score_mod_follows_the_mask_and_cannot_bring_a_hidden_key_back(backend, kind, q_len):
    q, k, v = normals(backend.wide, (1, q_len, 2, 32), *[(1, 300, 2, 32)] * 2)
    rng = np.random.default_rng(0)
    mask = (rng.random((q_len, 300)) < 0.5) & (np.arange(300) // 128 != 1)
    if kind == "additive":
        mask = np.where(mask, normal(rng, mask.shape), -np.inf).astype(np.float32)
    elif kind == "prepared":
        mask = foveal.prepare_mask(mask)
    check_attention(
        backend, q, k, v, mask=mask, softcap=3.0, alibi=np.array([0.01, 0.02], np.float32),
        score_mod=lambda s, b, h, q, k: np.tanh(s), mask_mod=lambda b, h, q, k: k % 3 > 0,
    )  # fmt: skip


@pytest.mark.parametrize("q_len", [100, 2])
def test_what_score_mod_makes_of_a_hidden_key_does_not_count(backend, q_len):
    arrays = normals(backend.wide, (1, q_len, 2, 32), *[(1, 100, 2, 32)] * 2)
    options = {"score_mod": lambda s, b, h, q, k: s - np.log(q - k + 1)}
    check_attention(backend, *arrays, **options, mask_mod=lambda b, h, q, k: q >= k)
    check_attention(backend, *arrays, **options, causal="top_left")
    if backend.is_cpu:
        options = {"score_mod": lambda s, b, h, q, k: s / np.sqrt(q - k + 1)}
        check_gradients(backend, *arrays, **options, mask_mod=lambda b, h, q, k: q >= k)
        check_gradients(backend, *arrays, **options, causal="top_left")


def test_an_index_counts_from_the_end_if_negative_and_then_stops_at_the_nearer_end(backend):
    """The array lies between bands of NaN."""
    q, k, v = normals(backend.wide, *[(1, 90, 2, 32)] * 3)
    table = normals(np.float32, 9)[0]
    for factor in (1, 2**31, 2**56):

        def within(index):
            return np.clip(np.where(index < 0, index + 9, index), 0, 8)

        def score_mod(s, b, h, q, k, place=lambda index: index, factor=factor):
            return s + table[place((q - k) * factor)]

        expected = reference.attention(q, k, v, score_mod=lambda *x: score_mod(*x, place=within))
        actual = backend.attention(q, k, v, score_mod=score_mod)
        reference.assert_attention_close(actual, expected, q.dtype)


def test_keys_far_from_any_that_is_admitted_are_not_read(backend):
    q, k, v = normals(backend.wide, (1, 300, 2, 32), *[(1, 2048, 2, 32)] * 2)
    wanted = np.arange(2048) // 512 == 2
    # Bounds decide the first, and only a look at each key decides the second.
    for mask_mod in (lambda b, h, q, k: wanted[k], lambda b, h, q, k: abs(k - 1279.5) < 256):
        expected = reference.attention(q, k, v, mask_mod=mask_mod)
        spoiled = np.where(wanted[:, None, None], v, np.nan).astype(v.dtype)
        actual = backend.attention(q, k, spoiled, mask_mod=mask_mod)
        reference.assert_attention_close(actual, expected, q.dtype)


def test_new_contents_of_a_captured_array_compile_nothing(backend):
    arrays = normals(backend.wide, *[(1, 200, 2, 32)] * 3)

    def attend(length):
        documents = np.arange(200) // length
        check_attention(backend, *arrays, mask_mod=lambda b, h, q, k: documents[q] == documents[k])

    attend(50)
    before = foveal.compilations()
    attend(7)
    assert foveal.compilations() == before


def test_batch_invariance_holds(backend):
    q, k, v = normals(backend.wide, *[(3, 200, 2, 32)] * 3)
    options = {"score_mod": VARIANTS["t5"]["score_mod"], "batch_invariant": True}
    options["mask_mod"] = VARIANTS["sliding_window"]["mask_mod"]
    whole = check_attention(backend, q, k, v, **options)[0]
    alone = backend.attention(q[:1, :77], k[:1], v[:1], **options)[0]
    reference.assert_same_bits(alone, whole[:1, :77])
