"""flex_attention against torch's own eager one, in float64."""

import inspect

import pytest
import torch
from torch.nn.attention import flex_attention as theirs
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, create_block_mask

from foveal.integrations.torch import attention, flex_attention
from support import reference
from support.functions import RandomFunctions, variants

pytestmark = pytest.mark.filterwarnings("ignore:.*(return_lse|without torch.compile)")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(params=DEVICES)
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param


@pytest.fixture(autouse=True)
def _without_dynamo(monkeypatch):
    """torch's eager FlexAttention traces each function first, which takes a second."""
    monkeypatch.setattr(theirs, "_FLEX_ATTENTION_DISABLE_COMPILE_DEBUG", True)
    monkeypatch.setattr(theirs, "_validate_device", lambda *tensors: None)


def inputs(q_len=150, kv_len=300, device="cpu", dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    shapes = (2, 4, q_len, 16), (2, 2, kv_len, 16), (2, 2, kv_len, 24)
    return [torch.randn(shape, generator=generator).to(device, dtype) for shape in shapes]


def run(function, q, k, v, score_mod, mask_mod, **options):
    sizes = (*q.shape[:3], k.shape[2])
    blocks = mask_mod and create_block_mask(mask_mod, *sizes, device=q.device, BLOCK_SIZE=64)
    return function(q, k, v, score_mod, blocks, enable_gqa=True, return_lse=True, **options)


def assert_close(actual, expected, dtype="float32"):
    actual, expected = ([x.double().cpu().numpy() for x in pair] for pair in (actual, expected))
    reference.assert_attention_close(actual, expected, dtype)


def check(functions_on, device, **options):
    """`functions_on` takes a function that moves a NumPy array."""
    for dtype in ["float32"] + ["float16"] * (device == "cuda"):
        tensors = inputs(device=device, dtype=getattr(torch, dtype))
        ours = functions_on(lambda x: torch.asarray(x, device=device))
        wide = [x.double().cpu() for x in tensors]
        expected = run(theirs.flex_attention, *wide, *functions_on(torch.asarray), **options)
        assert_close(run(flex_attention, *tensors, *ours, **options), expected, dtype)


def test_the_signature_is_torchs():
    ours, own = (inspect.signature(f).parameters for f in (flex_attention, theirs.flex_attention))
    assert [(x.name, x.kind, x.default) for x in ours.values()] == [
        (x.name, x.kind, x.default) for x in own.values()
    ]


@pytest.mark.parametrize("name", variants(torch))
def test_the_variants_of_its_docs(name, device):
    check(lambda to: variants(torch, to)[name], device, scale=0.3)


@pytest.mark.parametrize(
    "seed", [*range(25), *(pytest.param(s, marks=pytest.mark.full) for s in range(25, 400))]
)
def test_random_expressions(seed, device):
    def functions_on(to):
        functions = RandomFunctions(seed, torch, to)
        return functions.score_mod(), functions.mask_mod()

    check(functions_on, device)


def test_masks_that_torch_joins(device):
    def functions_on(to):
        known = {name: pair[1] for name, pair in variants(torch, to).items()}
        some = theirs.or_masks(known["prefix_lm"], known["neighbourhood"])
        return None, theirs.and_masks(some, known["dilated"], theirs.noop_mask)

    check(functions_on, device)


def test_listed_blocks_mean_what_they_do_to_torchs_compiled_kernels():
    """Its eager path passes over the lists, so the reference is the mask that they stand for."""
    q, k, v = inputs(100, 200)
    indices = torch.tensor([[[[2, 0, 9]] * 2, [[1, 3, -7]] * 2]], dtype=torch.int32)
    full = torch.tensor([[[[3], [1]], [[0], [2]]]], dtype=torch.int32)
    counts = torch.tensor([[[2, 1], [0, 2]]], dtype=torch.int32)
    blocks = BlockMask.from_kv_blocks(
        counts, indices, torch.ones_like(counts), full, (64, 50),
        lambda b, h, q, k: (q + k) % 2 == 0, (100, 200), compute_q_blocks=False,
    )  # fmt: skip
    states = torch.tensor([[[1, 0, 1, 2], [0, 2, 1, 0]], [[2, 0, 0, 0], [0, 1, 2, 1]]])
    states = states.repeat(2, 1, 1).repeat_interleave(64, 1).repeat_interleave(50, 2)[:, :100]
    even = (torch.arange(100)[:, None] + torch.arange(200)) % 2 == 0
    expected = attention(q, k, v, layout="bhsd", mask=(states == 2) | ((states == 1) & even))
    torch.testing.assert_close(flex_attention(q, k, v, None, blocks, enable_gqa=True), expected)


def test_the_other_arguments():
    q, k, v = inputs()
    out, aux = flex_attention(q, k[:1], v[:1], enable_gqa=True, return_aux=AuxRequest(lse=True))
    wide = (x.double() for x in (q, k[[0, 0]], v[[0, 0]]))
    assert_close((out, aux.lse), run(theirs.flex_attention, *wide, None, None))
    assert flex_attention(k, k, v, return_aux=AuxRequest())[1] == (None, None)
    with torch.autocast("cpu"):
        assert flex_attention(k, k, v).dtype == torch.bfloat16
    other = create_block_mask(theirs.noop_mask, None, None, 300, 299, device="cpu")
    for arguments, options, message in [
        ((q, k, v), {}, "enable_gqa=True"),
        ((k[0], k, v), {}, "query has shape"),
        ((k, k, v), {"block_mask": other}, r"for the lengths \(300, 299\)"),
        ((k, k, v), {"return_aux": AuxRequest(max_scores=True)}, "max_scores"),
    ]:
        with pytest.raises(ValueError, match=message):
            flex_attention(*arguments, **options)


def test_gradients_match_torchs():
    score_mod, mask_mod = variants(torch)["t5"][0], variants(torch)["document"][1]

    def bent(score, *place):
        return torch.nn.functional.silu(score_mod(score, *place)).erf() * 3

    ours = [x.requires_grad_() for x in inputs()]
    out, lse = run(flex_attention, *ours, bent, mask_mod)
    (out.square().sum() + lse.sum()).backward()

    q, k, v = wide = [x.detach().double().requires_grad_() for x in ours]
    place = (0, torch.arange(4)[:, None, None], torch.arange(150)[:, None], torch.arange(300))
    scores = bent(q @ k.repeat_interleave(2, 1).mT / 4, *place).where(mask_mod(*place), -torch.inf)
    out = scores.softmax(-1) @ v.repeat_interleave(2, 1)
    (out.square().sum() + scores.logsumexp(-1).sum()).backward()
    for actual, expected in zip(ours, wide, strict=True):
        assert (actual.grad - expected.grad).norm() < 2e-5 * expected.grad.norm()


def test_a_captured_tensor_has_no_gradient_and_may_not_change_before_the_backward_pass():
    _, k, v = inputs()
    bias = torch.randn(300, requires_grad=True)
    with pytest.raises(ValueError, match="score_mod requires grad; only q, k, v"):
        flex_attention(k, k, v, lambda s, b, h, q, k: s + bias[k])
    bias = bias.detach()
    out = flex_attention(k.requires_grad_(), k, v, lambda s, b, h, q, k: s * bias[k] + bias[q])
    bias += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


@pytest.mark.parametrize(
    "backend_name", ["aot_eager", pytest.param("inductor", marks=pytest.mark.full)]
)
def test_compiled_with_no_break_and_nothing_stale(backend_name):
    q, k, v = inputs()
    mask_mod = theirs.and_masks(variants(torch)["document"][1])
    blocks = create_block_mask(mask_mod, None, None, 150, 300, device="cpu")
    reach, cap = 20, 2.0

    def layer(q, bias):
        doubled = bias * 2

        def score_mod(score, b, h, q, k):
            near = doubled[h][(q - k).clamp(-reach, reach)] + torch.tanh(score / cap) * cap
            return torch.where(bias[0, 0] < 9, near, score).to(score.dtype)

        return flex_attention(q, k, v, score_mod, blocks, enable_gqa=True) + 1

    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend=backend_name)
    for reach, cap in ((20, 2.0), (20, 2.0), (5, 3.0), (9, 3.0)):  # noqa: B007
        bias = torch.randn(4, 41)
        results = [function(q.requires_grad_(), bias) for function in (compiled, layer)]
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad(x.sum(), q) for x in results))


@pytest.mark.full
@pytest.mark.parametrize("name", variants(torch))
def test_each_variant_compiles(name):
    q, k, v = inputs()
    score_mod, mask_mod = variants(torch)[name]
    blocks = mask_mod and create_block_mask(mask_mod, 2, 4, 150, 300, device="cpu")
    torch.compiler.reset()
    compiled = torch.compile(flex_attention, fullgraph=True, backend="aot_eager")
    results = (f(q, k, v, score_mod, blocks, enable_gqa=True) for f in (compiled, flex_attention))
    torch.testing.assert_close(*results)


def test_compiled_it_gives_the_same_error():
    torch.compiler.reset()
    compiled = torch.compile(flex_attention, backend="eager")
    with pytest.raises(TypeError, match=r"uses torch.lgamma.*\n.*torch.lgamma\(s\)"):
        compiled(*inputs(), lambda s, b, h, q, k: torch.lgamma(s), enable_gqa=True)
