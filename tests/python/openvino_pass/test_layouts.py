"""The layout operations around an attention leave the graph, and keep their meaning."""

import math

import numpy as np
import openvino.opset13 as ops
import pytest

from foveal.integrations.openvino import fuse
from openvino_pass.graphs import (
    DIM,
    assert_close,
    check,
    fused,
    ints,
    kinds_in,
    model_of,
    normal,
    repeat_heads,
    run,
    sdpa,
)

SWAP = ints(0, 2, 1, 3)


def grouped(q, k, v):
    q, k, v = (
        ops.transpose(ops.reshape(x, ints(0, 0, heads, DIM), True), SWAP)
        for x, heads in ((q, 6), (k, 2), (v, 2))
    )
    out = ops.transpose(sdpa(q, repeat_heads(k, 3), repeat_heads(v, 3)), SWAP)
    out.output(0).set_names({"out"})
    return out


def test_an_exported_block_becomes_one_node_for_every_size():
    def arrays(batch, queries, keys):
        return normal((batch, queries, 6 * DIM), *[(batch, keys, 2 * DIM)] * 2)

    model = model_of(grouped, arrays(2, 3, 5))
    ours = model.clone()
    (outcome,) = fuse(ours)
    assert outcome.note == "folded 2 Broadcast, 2 Reshape, 4 Transpose, 2 Unsqueeze"
    assert not {"Transpose", "Broadcast", "ScaledDotProductAttention"} & set(kinds_in(ours))
    assert ours.output("out").partial_shape == model.output("out").partial_shape
    assert fuse(ours) == []
    for sizes in (1, 1, 1), (3, 2, 6):
        assert_close(run(ours, arrays(*sizes)), run(model, arrays(*sizes)))
    ours.reshape({index: list(x.shape) for index, x in enumerate(arrays(2, 4, 4))})
    assert_close(run(ours, arrays(2, 4, 4)), run(model, arrays(2, 4, 4)))


def random_shape(rng, elements):
    shape = [1] * rng.integers(1, 5)
    for prime in 2, 3:
        while elements % prime == 0:
            shape[rng.integers(len(shape))] *= prime
            elements //= prime
    return shape


def random_steps(rng, value, shape, may_broadcast):
    """Returns the shape, and the value after each step."""
    values = [value]
    for _ in range(rng.integers(1, 5)):
        x, axis = values[-1], int(rng.integers(len(shape)))
        match rng.integers(4 if may_broadcast else 3):
            case 0:
                order = rng.permutation(len(shape))
                values.append(ops.transpose(x, order))
                shape = [shape[axis] for axis in order]
            case 1:
                before, shape = shape, random_shape(rng, math.prod(shape))
                pattern = [0 if [n] == before[i : i + 1] else n for i, n in enumerate(shape)]
                pattern[rng.integers(len(shape))] = -1
                values.append(ops.reshape(x, ints(*pattern), True))
            case 2 if shape[axis] == 1 and len(shape) > 1:
                values.append(ops.squeeze(x, ints(axis - len(shape))))
                shape = shape[:axis] + shape[axis + 1 :]
            case 2:
                values.append(ops.unsqueeze(x, ints(axis)))
                shape = [*shape[:axis], 1, *shape[axis:]]
            case 3:
                target = ints(2, *[1] * (len(shape) - axis))
                values.append(ops.unsqueeze(x, ints(axis)))
                values.append(ops.broadcast(values[-1], target, broadcast_spec="BIDIRECTIONAL"))
                shape = [*shape[:axis], 2, *shape[axis:]]
    return shape, values[1:]


@pytest.mark.parametrize("seed", [*range(8), pytest.param(range(8, 400), marks=pytest.mark.full)])
def test_random_chains(seed):
    for each in [seed] if isinstance(seed, int) else seed:
        check_random_chains(np.random.default_rng(each))


def check_random_chains(rng):
    arrays = normal(*(random_shape(rng, 144) for _ in range(3)), (2, 3))
    seeds = rng.integers(1 << 30, size=5)

    def block(*parameters):
        inputs, shapes = [], []
        targets = [2, 3, 6, 4], [2, 3, 6, 4], [2, 3, 6, 4], [2, 3, 6, 6]
        for x, array, target, seed in zip(parameters, arrays, targets, seeds, strict=False):
            own = np.random.default_rng(seed)
            shape, values = random_steps(own, x, list(array.shape), may_broadcast=True)
            shapes += [ops.shape_of(value) for value in values]
            # Repeats go to a first axis, which every input broadcasts along.
            repeats = math.prod(shape) // array.size
            if array.size < 144:
                target = [1, 1, 1, 6]
            inputs.append(ops.reshape(values[-1], ints(repeats, *target), False))
            if repeats > 2:
                inputs[-1] = ops.reshape(x, ints(*target), False)
        out = sdpa(*inputs, causal=seeds[4] % 3 == 0)
        shape = list(out.get_output_shape(0))
        _, values = random_steps(np.random.default_rng(seeds[4]), out, shape, may_broadcast=False)
        return values[-1], ops.concat(shapes, 0)

    model = model_of(block, arrays, dynamic=False)
    assert_close(run(fused(model), arrays), run(model, arrays))


def test_a_result_that_no_strides_describe():
    def block(x):
        return ops.transpose(ops.reshape(sdpa(x, x, x), ints(2, 4, 3), False), ints(0, 2, 1))

    assert "Transpose" not in kinds_in(check(block, normal((2, 3, 4))))


def test_a_step_that_others_read_stays_for_them():
    def block(x):
        heads = ops.transpose(x, SWAP)
        out = sdpa(heads, heads, heads)
        return ops.transpose(out, SWAP), heads, out

    assert kinds_in(check(block, normal((2, 5, 3, 8)))).count("Transpose") == 2


def test_one_attention_straight_after_another():
    def block(x):
        first = ops.transpose(sdpa(x, x, x), SWAP)
        return sdpa(first, first, first)

    assert kinds_in(check(block, normal((2, 5, 3, 8)))).count("FovealAttention") == 2


def test_sizes_that_do_not_fit_are_refused():
    arrays = normal((2, 3, 5, 8), (2, 3, 7, 8), (2, 3, 7, 8))
    model = fused(model_of(sdpa, arrays))
    with pytest.raises(RuntimeError, match=r"k has shape \[2, 3, 7, 8\], and v \[2, 3, 6, 8\]"):
        run(model, [*arrays[:2], arrays[2][:, :, :6]])
    with pytest.raises(RuntimeError, match="do not broadcast"):
        run(model, [arrays[0][:, :2], *arrays[1:]])
