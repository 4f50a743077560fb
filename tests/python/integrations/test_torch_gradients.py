"""Autograd through the torch functions and the flash_attn adapter."""

import contextlib

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn.functional import scaled_dot_product_attention as torch_sdpa
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import foveal
from foveal.integrations import HandBackWarning, flash_attn
from foveal.integrations.torch import attention, route_sdpa
from foveal.integrations.torch._gradients import why_no_gradient
from foveal.integrations.torch._hand_back import obstacle


@pytest.fixture(autouse=True)
def grad_mode(inference_without_handing_back):
    with torch.enable_grad():
        yield


def leaves(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def gradients(function, inputs):
    """Of a loss that weighs each element of each result differently."""
    results = function(*inputs)
    results = results if isinstance(results, tuple) else (results,)
    loss = sum((x * torch.arange(x.numel()).view(x.shape).sin()).sum() for x in results)
    return torch.autograd.grad(loss, inputs)


def spelled_out(q, k, v, mask, sinks):
    scores = torch.einsum("bqhd,bkhd->bhqk", q, k.repeat_interleave(2, 2)) / 8**0.5
    scores = 2 * torch.tanh(scores / 2) + mask
    scores = scores.masked_fill(torch.ones(scores.shape[2:]).triu(3) > 0, -torch.inf)
    scores = torch.cat([scores, sinks[:, None, None].expand(*scores.shape[:3], 1)], 3)
    out = torch.einsum("bhqk,bkhd->bqhd", scores.softmax(3)[..., :-1], v.repeat_interleave(2, 2))
    return out, scores.logsumexp(3)


def fused(q, k, v, mask, sinks):
    return attention(q, k, v, mask=mask, sinks=sinks, softcap=2.0, causal=True, return_lse=True)


def every_input(queries=5):
    keys = queries + 2
    return leaves((2, queries, 4, 8), (2, keys, 2, 8), (2, keys, 2, 6), (4, 1, keys), 4)


def test_every_gradient_is_autograds_own():
    inputs = every_input()
    assert_close(gradients(fused, inputs), gradients(spelled_out, inputs))


@pytest.mark.parametrize(
    "compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.full)]
)
def test_compiled_with_lengths_that_change(compiler):
    torch.compiler.reset()
    compiled = torch.compile(fused, fullgraph=True, backend=compiler)
    for queries in (5, 9):
        inputs = every_input(queries)
        assert_close(gradients(compiled, inputs), gradients(fused, inputs), rtol=0, atol=0)


@pytest.mark.full
def test_opcheck():
    q, k, v, mask, sinks = every_input()
    options = {"mask": mask, "sinks": sinks, "dropout": 0.5, "seeds": torch.tensor(3)}
    verdicts = torch.library.opcheck(torch.ops.foveal.attention, (q, k, v), options)
    assert set(verdicts.values()) == {"SUCCESS"}


def test_torch_func_gives_each_samples_gradient():
    q, *others = (x.detach() for x in every_input())

    def each(function):
        gradient = torch.func.grad(lambda q: function(q, *others)[0].square().sum())
        return torch.vmap(gradient)(torch.stack([q, -q]))

    assert_close(each(fused), each(spelled_out))


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        ([(2, 4, 5, 8), (2, 2, 7, 8), (2, 2, 7, 8)], {"is_causal": True, "enable_gqa": True}),
        ([(3, 2, 2, 5, 8), (1, 7, 8), (2, 1, 7, 4), (2, 1, 5, 7)], {"scale": 0.3}),
    ],
    ids=["grouped", "broadcast"],
)
def test_sdpa_gives_torchs_gradients(shapes, options, autocast, calls):
    inputs = leaves(*shapes)
    expected = gradients(lambda *x: torch_sdpa(*x, **options), inputs)
    with torch.autocast("cpu", enabled=autocast), route_sdpa():
        actual = gradients(lambda *x: torch_sdpa(*x, **options), inputs)
    assert_close(actual, expected, rtol=0, atol=6e-2 if autocast else 1e-5)
    assert [call["q"].dtype for call in calls] == [torch.bfloat16 if autocast else torch.float32]


def dropping(q, k, v):
    return foveal.scaled_dot_product_attention(q, k, v, dropout_p=0.5)


def test_dropout_follows_torchs_generator():
    inputs = leaves(*[(1, 2, 9, 8)] * 3)
    first, second = dropping(*inputs), dropping(*inputs)
    assert not torch.allclose(first, second)
    torch.manual_seed(0)
    assert torch.equal(dropping(*leaves(*[(1, 2, 9, 8)] * 3)), first)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda f: f,
        lambda f: lambda *x: checkpoint(f, *x, use_reentrant=False),
        lambda f: lambda *x: checkpoint(f, *x, use_reentrant=True),
        pytest.param(lambda f: torch.compile(f, fullgraph=True), marks=pytest.mark.full),
        pytest.param(
            lambda f: torch.compile(lambda *x: checkpoint(f, *x, use_reentrant=False)),
            marks=pytest.mark.full,
        ),
    ],
    ids=["plain", "checkpoint", "reentrant", "compiled", "compiled checkpoint"],
)
def test_the_backward_pass_drops_what_the_forward_pass_dropped(wrap):
    q, k = leaves(*[(1, 1, 16, 8)] * 2)
    v = torch.eye(16)[None, None].requires_grad_()  # So the result is the weights.
    function = wrap(dropping)
    weights = function(q, k, v)
    weights.backward(torch.eye(16)[None, None])
    assert 80 < weights.count_nonzero() < 176
    assert_close(v.grad, weights.mT)
    assert not torch.equal(function(q, k, v), weights)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("inside", [False, True])
def test_route_sdpa_runs_both_passes_of_a_checkpoint_alike(inside, reentrant, calls):
    q, k = leaves(*[(1, 1, 16, 8)] * 2)
    v = torch.eye(16)[None, None].requires_grad_()

    def function(q, k, v):
        with route_sdpa() if inside else contextlib.nullcontext():
            return torch_sdpa(q, k, v, dropout_p=0.5)

    warned = (
        contextlib.nullcontext() if inside else pytest.warns(HandBackWarning, match="checkpoint")
    )
    with route_sdpa(), warned:
        weights = checkpoint(function, q, k, v, use_reentrant=reentrant)
        weights.backward(torch.eye(16)[None, None])
    assert_close(v.grad, weights.mT)
    assert len(calls) == 2 * inside


def test_flash_attn_with_packed_tokens():
    (qkv,) = leaves((9, 3, 2, 8))

    def ours(qkv):
        bounds = torch.tensor([0, 4, 9], dtype=torch.int32)
        return flash_attn.flash_attn_varlen_qkvpacked_func(qkv, bounds, 5, causal=True)

    def theirs(qkv):
        parts = [torch_sdpa(*x.permute(1, 2, 0, 3), is_causal=True) for x in qkv.split([4, 5])]
        return torch.cat(parts, 1).transpose(0, 1)

    assert_close(gradients(ours, [qkv]), gradients(theirs, [qkv]))


def test_flash_attn_drops_weights():
    x, v = torch.zeros(1, 16, 1, 8), torch.eye(16)[None, :, None]
    assert flash_attn.flash_attn_func(x, x, v, 0.5).unique().tolist() == [0, 2 / 16]


def test_a_second_derivative_is_refused():
    (x,) = leaves((1, 3, 1, 4))
    (first,) = torch.autograd.grad(attention(x, x, x).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        (first.sum() + x.sum()).backward()


def test_an_input_that_changed_after_the_call_is_refused():
    x, mask = *leaves((1, 3, 1, 4)), torch.zeros(3)
    out = attention(x, x, x, mask=mask)
    mask += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_what_has_no_gradient_is_refused_at_the_forward_call():
    x, slopes = leaves((1, 3, 1, 4), 1)
    with pytest.raises(ValueError, match="alibi requires grad"):
        attention(x, x, x, alibi=slopes)
    with pytest.raises(ValueError, match="key_indices has no backward pass"):
        attention(x, x, x, key_indices=torch.zeros(1, 3, 1, dtype=torch.int32))


@pytest.mark.parametrize(
    ("head_dim", "options", "words"),
    [(64, {}, None), (264, {}, "a head size above 256"), (64, {"page_table": 0}, "page_table")],
)
def test_what_a_gpus_kernel_lacks_is_known_at_the_forward_call(head_dim, options, words):
    with FakeTensorMode():
        x = torch.ones(1, 3, 1, head_dim, device="cuda").requires_grad_()
        reason = why_no_gradient({"q": x, "k": x, "v": x} | options)
    assert reason == (words and f"q requires grad, and {words} has no backward pass on cuda:0")


@pytest.mark.parametrize(
    ("hopper", "dtype", "dropout", "other", "taken"),
    [
        (True, torch.bfloat16, 0.0, None, True),
        (True, torch.bfloat16, 0.0, (1,), True),
        (True, torch.bfloat16, 0.0, (3, 3), False),
        (True, torch.bfloat16, 0.1, None, False),
        (True, torch.float32, 0.0, None, False),
        (False, torch.bfloat16, 0.0, None, False),
    ],
)
def test_a_gpu_takes_a_hosts_training_where_it_is_tuned(
    hopper, dtype, dropout, other, taken, monkeypatch
):
    monkeypatch.setattr("foveal.integrations.torch._hand_back.is_hopper", lambda _: hopper)
    monkeypatch.setattr("foveal.integrations.torch._hand_back._missing", lambda _: "")
    with FakeTensorMode():
        x = torch.ones(1, 3, 1, 64, device="cuda", dtype=dtype).requires_grad_()
        reason = obstacle(x, x, x, dropout, other and torch.ones(other, device="cuda"))
    assert reason is None if taken else "tuned only on Hopper" in reason


def test_a_device_with_no_backward_kernel(without_backward, calls):
    (x,) = leaves((1, 3, 1, 4))
    for function in (attention, flash_attn.flash_attn_func, foveal.scaled_dot_product_attention):
        with pytest.raises(ValueError, match="no backward pass on"):
            function(x, x, x)
    with route_sdpa(), pytest.warns(HandBackWarning, match="no backward pass on"):
        assert torch_sdpa(x, x, x).requires_grad
    assert not calls
    with pytest.raises(RuntimeError, match="no backward pass on"):
        torch.ops.foveal.attention(x, x, x)[0].sum().backward()
