"""What the extension must see to before C++ gets views: lifetimes, and what DLPack leaves out."""

import math
import weakref

import numpy as np
import pytest

import foveal
from foveal import ArraySpec
from support.arrays import F32, INT8

X = np.ones((1, 4, 2, 8), F32)


def test_a_table_that_only_the_call_holds_stays_alive(torch):
    made = []

    class FreshTables:
        frequencies, magnitude, position_limit = (), 1, None

        @property
        def cos(self):
            table = torch.ones(4, 4)
            made.append(weakref.ref(table))
            return table

        sin = cos

        @property
        def interleaved(self):
            assert [table() is not None for table in made] == [True, True]
            return False

    rotated = foveal.apply_rope(torch.ones(1, 4, 1, 8), None, FreshTables())
    assert rotated[0, 0, 0].tolist() == [0] * 4 + [2] * 4


def test_layers_stay_alive_if_their_list_is_emptied_during_the_call(torch):
    layers = [torch.ones(1, 4, 1, 8)]
    layer = weakref.ref(layers[0])

    class Positions:
        def __dlpack_device__(self):
            layers.clear()
            assert layer() is not None
            return 1, 0

        def __dlpack__(self, **options):
            return np.arange(4).__dlpack__(**options)

    foveal.move_keys(layers, Positions(), Positions(), foveal.Rope.standard(8))


@pytest.mark.parametrize("shape", [(), (1,), (4, 2)])
def test_a_lazily_negated_tensor_is_refused(torch, shape):
    q, cache = torch.from_numpy(X), torch.ones(X.shape, dtype=torch.int8)
    scale = torch.full(shape, 2j).conj().imag
    with pytest.raises(ValueError, match="v_scale is negated lazily"):
        foveal.attention(q, cache, cache, v_scale=scale)


@pytest.mark.parametrize("scale", [math.nan, math.inf, 1e39])
def test_a_number_as_a_scale_is_finite(scale):
    with pytest.raises(ValueError, match=r"k_scale is .*finite in float32"):
        foveal.attention(X, X.astype(INT8), X.astype(INT8), k_scale=scale)


@pytest.mark.parametrize("shape", [(1, 1, 2), (3, 4, 2)])
def test_a_fixed_scale_may_be_read_only(shape):
    cache, slots = np.zeros((3, 4, 2, 8), INT8), np.arange(4)[None]
    foveal.append(X, None, cache, None, slots, k_scale=np.broadcast_to(F32(0.25), shape))
    assert (cache[0] == 4).all()


def test_a_tokens_own_scale_may_not_be_read_only():
    cache, scale = np.zeros((3, 4, 2, 8), INT8), np.ones((3, 4, 2), F32)
    scale.flags.writeable = False
    with pytest.raises(ValueError, match="k_scale is read-only"):
        foveal.append(X, None, cache, None, np.arange(4)[None], k_scale=scale)


def test_half_a_prepared_mask_is_refused():
    mask, blocks = foveal.prepare_mask(np.ones((4, 4), bool))
    for half in ((mask, None), (None, blocks), (None, None)):
        with pytest.raises(TypeError, match=r"mask is .*prepare_mask"):
            foveal.attention(X, X, X, mask=foveal.PreparedMask(*half))


def test_too_many_layers_are_refused_at_once():
    cache = foveal.KVCache(X, pages=1, kv_heads=2, head_dim=8)
    layers = np.broadcast_to(X, (2**40, *X.shape))
    with pytest.raises(ValueError, match="k has 1099511627776 layers"):
        cache.append(layers, layers)


def test_running_out_of_memory_in_a_framework_stays_a_memory_error():
    class Unaffordable:
        def __dlpack_device__(self):
            return 1, 0

        def __dlpack__(self, **options):
            raise MemoryError

    with pytest.raises(MemoryError):
        foveal.attention(X, Unaffordable(), X)


@pytest.mark.parametrize(
    ("figure", "value"),
    [
        ("compute_units", 0),
        ("shared_memory_bytes", 2**62),
        ("clock_ghz", 0),
        ("matrix_tflops", math.nan),
        ("vector_tflops", -1),
        ("memory_gbps", 1e-300),
        ("launch_us", math.inf),
    ],
)
def test_a_device_model_with_an_impossible_figure_is_refused(figure, value):
    model, a = foveal.device_model("h100"), ArraySpec((256, 256))
    setattr(model, figure, value)
    with pytest.raises(ValueError, match=f"matmul: device's {figure} is"):
        foveal.explain_matmul(a, a, device=model)


def test_the_largest_product_is_planned_and_a_larger_refused():
    def plan(m):
        return foveal.explain_matmul(ArraySpec((m, 8)), ArraySpec((8, 2**18)), device="h100")

    assert plan(2**18).candidates[0].tiles > 0
    with pytest.raises(ValueError, match="tiles of 8 x 8; the limit is 1073741824"):
        plan(2**18 + 1)
