"""Each way to write attention is recognised, and each thing that only looks like it is left."""

import numpy as np
import pytest

import foveal.onnx
from onnx_pass.harness import (
    TARGETS,
    assert_same,
    attention_attributes,
    count,
    fuse,
    random_feed,
    session,
)
from onnx_pass.spelling import (
    QKV,
    SCORES,
    SQUARE,
    WEIGH,
    feeds_for,
    fused_and_same,
    is_causal,
    model_of,
)

pytestmark = pytest.mark.parametrize("target", TARGETS)


@pytest.mark.parametrize("opset", [11, 12, 13, 18, 23])
@pytest.mark.parametrize(
    ("body", "scale"),
    [
        (f"{SCORES} z = Identity(s)", 1),
        (f"{SCORES} z = Div(s, three)", 1 / 3),
        (f"{SCORES} a = Mul(half, s) z = Mul(a, three)", 1.5),
        (
            "a = Mul(k, half) t = Transpose<perm=[0,1,3,2]>(a) b = Div(q, three) z = MatMul(b, t)",
            1 / 6,
        ),
    ],
)
def test_scales(target, body, scale, opset):
    fused = fused_and_same(model_of(f"{body} {WEIGH}", opset=opset), target)
    assert attention_attributes(fused)[0]["scale"] == pytest.approx(scale)
    assert fused.opset_import[0].version == (23 if target == "onnx" else opset)


@pytest.mark.parametrize("rank", [0, 5])
def test_a_scale_amid_idle_nodes(target, rank):
    body = """a = Mul(q, c) b = Add(a, zero) d = Identity(b) kt = Transpose<perm=[0,1,3,2]>(k)
              z = MatMul(d, kt) p = Softmax<axis=-1>(z) y = MatMul(p, v)"""
    outputs = f"float[{','.join('?' * max(rank, 4))}] y"
    model = model_of(body, outputs=outputs, c=np.full([1] * rank, 0.5, np.float32))
    fused = fused_and_same(model, target)
    assert attention_attributes(fused)[0]["scale"] == 0.5
    assert session(fused).run(None, random_feed(model, B=2, S=3, T=4))[0].ndim == max(rank, 4)


def test_a_key_mask_with_holes(target):
    body = f"""{SCORES} a = Unsqueeze(keep, axes) b = Cast<to=1>(a) c = Sub(one, b)
               m = Mul(c, lowest) z = Add(s, m) {WEIGH}"""
    fused, _ = fuse(model_of(body, f"{QKV}, int64[B,T] keep", axes=[1, 2]), target)
    keep = np.ones((2, 16), np.int64)
    keep[0, [1, 4, 5, 15]] = keep[1, :9] = 0
    v = np.broadcast_to(np.eye(16, dtype=np.float32).reshape(16, 2, 8), (2, 16, 2, 8))
    feed = random_feed(fused, B=2, S=3, T=16) | {"keep": keep, "v": v.transpose(0, 2, 1, 3).copy()}
    (y,) = session(fused).run(None, feed)
    weighed = y.transpose(0, 2, 1, 3).reshape(2, 3, 16) > 0
    np.testing.assert_array_equal(weighed, np.broadcast_to(keep[:, None], weighed.shape))


@pytest.mark.parametrize("shape", ["B,1,1,T", "B,2,S,T", "S,T", "T", "B,1,S,1"])
@pytest.mark.parametrize(
    "masking",
    [
        "z = Add(bias, s)",
        "a = Sub(s, bias) z = Mul(a, three)",
        "z = Where(keep, s, hidden)",
        "z = Where(keep, s, lowest)",
        "z = Where(keep, s, billion)",
        "drop = Not(keep) z = Where(drop, hidden, s)",
        "m = Where(keep, zero, lowest) z = Add(s, m)",
        "m = Where(keep, zero, hidden) a = Add(s, m) z = Add(a, bias)",
        "a = Add(s, bias) z = Where(keep, a, lowest)",
        "a = Div(s, three) b = Tanh(a) c = Mul(b, three) z = Add(c, bias)",
    ],
)
def test_masks(target, masking, shape):
    inputs = f"{QKV}, bool[{shape}] keep, float[{shape}] bias"
    fused_and_same(model_of(f"{SCORES} {masking} {WEIGH}", inputs), target)


def test_nan_guard_and_dropout(target):
    body = f"""{SCORES} z = Where(keep, s, hidden) p = Softmax<axis=-1>(z) bad = IsNaN(p)
               a = Where(bad, zero, p) b = Dropout(a) y = MatMul(b, v)"""
    fused = fused_and_same(model_of(body, f"{QKV}, bool[B,1,S,T] keep"), target)
    assert count(fused, "IsNaN", "Dropout") == 0


@pytest.mark.parametrize(
    "body",
    [
        f"{SCORES} z = Cast<to=1>(s) a = Softmax<axis=3>(z) p = Cast<to=10>(a) y = MatMul(p, v)",
        """a = Cast<to=1>(q) b = Transpose<perm=[0,1,3,2]>(k) c = Cast<to=1>(b) z = MatMul(a, c)
           d = Softmax<axis=3>(z) p = Cast<to=10>(d) y = MatMul(p, v)""",
    ],
)
def test_half_precision_with_casts(target, body):
    model = model_of(body, QKV.replace("float", "float16"), "float16[?,?,?,?] y")
    assert count(fused_and_same(model, target, tolerance=5e-3), "Cast") == 0


def test_einsum(target):
    body = """z = Einsum<equation="bqhd,bkhd->bhqk">(q, k) p = Softmax<axis=-1>(z)
              y = Einsum<equation="...khd,...hqk->...qhd">(v, p)"""
    fused = fused_and_same(model_of(body, QKV.replace("2,S", "S,2").replace("2,T", "T,2")), target)
    assert count(fused, "Transpose") == 0


def test_heads_folded_into_the_batch_and_unfolded_for_the_mask(target):
    split = "".join(
        f"{x}1 = Reshape({x}, heads) {x}2 = Transpose<perm=[0,2,1,3]>({x}1)"
        f"{x}s = Shape<start=2>({x}2) {x}f = Concat<axis=0>(rest, {x}s) {x}3 = Reshape({x}2, {x}f)"
        for x in "qkv"
    )
    body = f"""{split} kt = Transpose<perm=[0,2,1]>(k3) s = MatMul(q3, kt) folded = Shape(s)
        outer = Shape<end=2>(q2) matrix = Shape<start=1>(s) whole = Concat<axis=0>(outer, matrix)
        a = Reshape(s, whole) b = Add(a, bias) z = Reshape(b, folded) p = Softmax<axis=-1>(z)
        c = MatMul(p, v3) unfolded = Shape(q2) d = Reshape(c, unfolded)
        y = Transpose<perm=[0,2,1,3]>(d)"""
    inputs = "float[B,S,16] q, float[B,T,16] k, float[B,T,16] v, float[B,1,S,T] bias"
    fused = fused_and_same(model_of(body, inputs, heads=[0, 0, 2, 8], rest=[-1]), target)
    assert count(fused, "Transpose", "Expand", "MatMul") == 0


def test_a_bias_and_a_mask_on_either_side_of_a_reshape(target):
    body = f"""{SCORES} a = Add(s, bias) n = Shape<start=2>(s) flat = Concat<axis=0>(rest, n)
        b = Reshape(a, flat) c = Where(keep, b, lowest) whole = Shape(s) z = Reshape(c, whole)
        {WEIGH}"""
    inputs = f"{QKV}, float[B,1,1,T] bias, bool[S,T] keep"
    fused_and_same(model_of(body, inputs, rest=[-1]), target)


def test_packed_qkv_is_read_where_it_lies(target):
    body = f"""a = Reshape(x, parts) b = Transpose<perm=[2,0,3,1,4]>(a) q = Gather(b, i0)
               k = Gather(b, i1) v = Gather(b, i2) {SCORES} z = Mul(s, half) {WEIGH}"""
    model = model_of(body, "float[B,S,48] x", parts=[0, 0, 3, 2, 8], i0=0, i1=1, i2=-1)
    assert count(fused_and_same(model, target), "Transpose") == (target == "onnx")


@pytest.mark.parametrize("tiled", [False, True])
def test_repeated_heads_become_gqa(target, tiled):
    repeat = "".join(
        f"{x}1 = Unsqueeze({x}0, axis) {x}2 = Expand({x}1, times) {x} = Reshape({x}2, merged)"
        for x in "kv"
    )
    model = model_of(
        f"{repeat} {SCORES} z = Mul(s, half) {WEIGH}",
        "float[B,6,S,8] q, float[B,2,T,8] k0, float[B,2,T,8] v0",
        axis=[1 if tiled else 2],
        times=[3, 1, 1, 1] if tiled else [3, 1, 1],
        merged=[0, 6, -1, 8],
    )
    fused = fused_and_same(model, target)
    # The standard operator repeats each head in turn, and cannot repeat the list of them.
    assert count(fused, "Expand") == (2 if tiled and target == "onnx" else 0)


@pytest.mark.parametrize("other", ["B2,2,S,T", "B,2,S2,T", "B,H2,S,T"])
def test_a_mask_that_enlarges_the_scores(target, other):
    model = model_of(f"{SCORES} z = Add(s, bias) {WEIGH}", f"{QKV}, float[{other}] bias")
    fused, _ = fuse(model, target)
    assert count(fused, "Attention") == 1
    grown, shrunk = {"B": 1, "S": 1, "B2": 3, "S2": 4, "H2": 2}, {"B": 3, "S": 4, "B2": 1, "S2": 1}
    feeds = [random_feed(model, T=5, **(grown | sizes)) for sizes in (grown, shrunk | {"H2": 1})]
    assert_same(model, fused, *feeds)


TRILU = (
    "n = Shape<start=2>(s) ones = Expand(one, n) t = Trilu<upper=0>(ones, shift) c = Cast<to=9>(t)"
)
RANGES = """n = Shape(s) rows = Gather(n, i2) columns = Gather(n, i3) first = Sub(columns, rows)
    i = Range(first, columns, i1) j = Range(i0, columns, i1) i_ = Unsqueeze(i, axis)
    c = LessOrEqual(j, i_)"""
INDICES = {"i0": 0, "i1": 1, "i2": 2, "i3": 3, "axis": [1]}


@pytest.mark.parametrize(
    ("inputs", "mask", "fill", "constants", "causal_for"),
    [
        (SQUARE, TRILU, "hidden", {"shift": 0}, TARGETS),
        (SQUARE, TRILU, "lowest", {"shift": 0}, TARGETS),
        (SQUARE, TRILU, "mild", {"shift": 0}, []),
        (SQUARE, TRILU, "lowest", {"shift": -1}, []),
        (SQUARE, TRILU, "hidden", {"shift": 2}, ["foveal"]),
        (SQUARE, TRILU.replace("upper=0", "upper=1"), "hidden", {"shift": 0}, []),
        (QKV, TRILU, "hidden", {"shift": 0}, ["foveal"]),
        (SQUARE, RANGES, "lowest", INDICES, TARGETS),
        (SQUARE, RANGES.replace("LessOrEqual", "Less"), "lowest", INDICES, []),
        (
            QKV,
            RANGES.replace("Range(first, columns", "Range(i0, rows"),
            "billion",
            INDICES,
            ["foveal"],
        ),
        (QKV, RANGES, "hidden", INDICES, ["foveal"]),
        (QKV, RANGES, "lowest", INDICES, []),
        (SQUARE.replace("S", "9"), "", "hidden", {"c": np.tri(9, dtype=bool)}, TARGETS),
        (SQUARE.replace("S", "9"), "", "hidden", {"c": np.tri(9) != np.eye(9, k=-4)}, []),
    ],
)
def test_a_mask_becomes_causal_only_if_that_is_proved(
    target, inputs, mask, fill, constants, causal_for
):
    body = f"{SCORES} {mask} m = Where(c, zero, {fill}) z = Add(s, m) {WEIGH}"
    fused = fused_and_same(model_of(body, inputs, **constants), target)
    assert is_causal(fused) == (target in causal_for)


def test_a_finite_triangle_stays_a_mask_beside_padding(target):
    body = f"""{SCORES} {TRILU} a = Where(c, s, lowest) m = Where(keep, zero, lowest)
               z = Add(a, m) {WEIGH}"""
    model = model_of(body, f"{SQUARE}, bool[B,1,1,S] keep", shift=0)
    assert not is_causal(fused_and_same(model, target))


@pytest.mark.parametrize("opset", [11, 17])
def test_if_bodies(target, opset):
    def branch(name, scale):
        return f"""{name} () => (float[?,?,?,?] {name}_y) {{ {name}_s = MatMul(q, kt)
            {name}_z = Mul({name}_s, {scale}) {name}_p = Softmax<axis=3>({name}_z)
            {name}_y = MatMul({name}_p, v) }}"""

    body = f"""kt = Transpose<perm=[0,1,3,2]>(k)
        y = If(flag) <then_branch = {branch("a", "half")}, else_branch = {branch("b", "three")}>"""
    model = model_of(body, f"{QKV}, bool flag", opset=opset)
    fused = fused_and_same(model, target, blocks=2)
    assert count(fused, "Transpose") == 0
    feed = random_feed(model, B=2, S=3, T=4)
    assert_same(model, fused, *(feed | {"flag": np.array(flag)} for flag in (True, False)))


def test_local_functions(target):
    function = f"""<domain: "local", opset_import: ["": 17]> attend <scale> (q, k, v) => (y)
        {{ {SCORES} c = Constant<value_float: float = @scale>() z = Mul(s, c) {WEIGH} }}"""
    body = "a = local.attend<scale=0.5>(q, k, v) y = local.attend<scale=0.25>(a, k, v)"
    fused_and_same(model_of(body, functions=function), target, blocks=2)


def test_what_others_use_stays(target):
    body = f"{SCORES} n = Shape(s) z = Mul(s, half) {WEIGH} t = Transpose(y) idle = Neg(q)"
    outputs = "float[?,?,?,?] y, float[?,?,?,?] kt, float[?,?,?,?] t, int64[4] n"
    fused = fused_and_same(model_of(body, outputs=outputs), target)
    assert (count(fused, "Transpose"), count(fused, "MatMul"), count(fused, "Neg")) == (2, 0, 1)


def test_a_past_that_another_input_depends_on(target):
    body = f"""new = Transpose<perm=[0,2,1,3]>(x) k = Concat<axis=2>(past, new)
        mean = ReduceMean<axes=[2]>(k) q = Add(q0, mean) v = Neg(k)
        {SCORES} z = Mul(s, half) {WEIGH}"""
    inputs = "float[B,2,S,8] q0, float[B,S,2,8] x, float[B,2,T,8] past"
    fused_and_same(model_of(body, inputs), target)


@pytest.mark.parametrize(
    ("rest", "reason"),
    [
        ("p = Softmax<axis=2>(s) y = MatMul(p, v)", "not over the last axis"),
        (f"z = Mul(s, minus) {WEIGH}", "not a positive constant scale"),
        (f"z = Mul(s, bias) {WEIGH}", "not a positive constant scale"),
        (f"z = Mul(s, overridable) {WEIGH}", "not a positive constant scale"),
        (f"z = Relu(s) {WEIGH}", "Relu"),
        (f"z = Sub(bias, s) {WEIGH}", "do not come from a product"),
        (f"z = Add(s, s) {WEIGH}", "used elsewhere"),
        (f"z = Transpose<perm=[0,1,3,2]>(s) {WEIGH}", "moves the queries or the keys"),
        (f"z = Where(keep, s, mild) {WEIGH}", "replaces scores by -10000"),
        (f"z = Where(keep, s, bias) {WEIGH}", "does not fill with one constant"),
        (f"a = Add(s, bias) z = Tanh(a) {WEIGH}", "follows a mask"),
        ("p = Softmax(s) a = Mul(p, bias) y = MatMul(a, v)", "changes the probabilities"),
        ("p = Softmax(s) a = MatMul(p, v) y = MatMul(p, a)", "probabilities are used elsewhere"),
        ("p = Softmax(s) y = MatMul(kt, p)", "does not sum over the keys"),
        ("p = Softmax(s) a = Dropout(p, half, training) y = MatMul(a, v)", "changes the prob"),
    ],
)
def test_near_misses_are_left_with_the_reason(target, rest, reason):
    inputs = f"{SQUARE}, float[S,S] bias, bool[S,S] keep, float overridable"
    model = model_of(f"{SCORES} {rest}", inputs, overridable=np.float32(2), training=True)
    fused, (line,) = fuse(model, target)
    assert fused == model
    assert line.startswith("left Softmax")
    assert reason in line


def test_a_classifier_is_no_attention_block(target):
    model = model_of(f"{SCORES} y = Softmax(s)")
    assert fuse(model, target) == (model, [])


def test_onnx_runtimes_own_operators_are_named(target):
    model = model_of("y = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v)")
    fused, (line,) = fuse(model, target)
    assert fused == model
    assert line.startswith("left MultiHeadAttention") and "ONNX Runtime's own" in line


@pytest.mark.parametrize(("dim", "v_dim", "fits"), [(576, 512, 1), (577, 8, 0), (8, 513, 0)])
def test_the_largest_heads(target, dim, v_dim, fits):
    inputs = f"float[B,2,S,{dim}] q, float[B,2,T,{dim}] k, float[B,2,T,{v_dim}] v"
    model = model_of(f"{SCORES} z = Mul(s, c) {WEIGH}", inputs, c=np.float32(dim**-0.5))
    fused, _ = fuse(model, target)
    assert count(fused, "Attention") == (fits or target == "onnx")
    assert_same(model, fused, *feeds_for(model))


def test_an_attention_node_takes_in_its_transposes(target):
    split = "".join(f"{x}1 = Transpose<perm=[0,2,1,3]>({x})" for x in "qkv")
    body = f"{split} a = Attention<is_causal=1>(q1, k1, v1) y = Transpose<perm=[0,2,1,3]>(a)"
    model = model_of(body, "float[B,S,4,8] q, float[B,T,2,8] k, float[B,T,2,8] v", opset=23)
    assert count(fused_and_same(model, target), "Transpose") == 0


def test_attention_nodes_that_share_a_growing_cache(target):
    heads = "q_num_heads=2, kv_num_heads=2"
    body = f"""a, keys, values = Attention<is_causal=1, {heads}>(x, x, x, "", past, past)
               y = Attention(q, keys, values)"""
    inputs = "float[B,S,16] x, float[B,2,T,8] past, float[B,2,S,8] q"
    outputs = "float[?,?,?,?] y, float[?,?,?] a, float[?,?,?,?] keys"
    fused_and_same(model_of(body, inputs, outputs, opset=23), target, blocks=2)


def test_an_opset_that_cannot_be_converted(target):
    model = model_of(f"{SCORES} z = Mul(s, half) {WEIGH} w = Hardmax<axis=1>(y)", opset=11)
    if target == "foveal":
        fused_and_same(model, target)
    else:
        with pytest.raises(ValueError, match=r"cannot convert .* 11 to 23: Hardmax"):
            foveal.onnx.fuse(model, target)
