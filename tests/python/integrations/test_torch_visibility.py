"""torch sees every call and every write, whichever function of foveal makes it."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import foveal
from foveal.integrations import flash_attn
from foveal.integrations import torch as ours

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit._trace.TracerWarning", r"ignore:`torch\.jit\.\w+` is deprecated"
)
ROPE = foveal.Rope.standard(8)
SHAPE = (1, 4, 2, 8)


def indices():
    return torch.arange(4)[None]


def appended(api, x, dtype):
    cache, scale = x.mul(0).to(dtype), x.sum(-1) if dtype == torch.int8 else None
    api.append(x, None, cache, None, indices().flip(1), k_scale=scale)
    return cache if scale is None else cache * scale[..., None]


def with_queries(x):
    q, cache = x + 1, x.mul(0)
    ours.append(x, None, cache, None, indices(), rope=ROPE, positions=indices(), q=q)
    return q + cache


def routed(x):
    with ours.route_sdpa():
        return torch.nn.functional.scaled_dot_product_attention(x, x, x)


def partly_owned(x):
    bounds, out = torch.arange(1, 4, 2), x[0] + 1
    return foveal.attention(*[x[0]] * 3, cu_seqlens_q=bounds, cu_seqlens_k=bounds, out=out)


def with_prepared_mask(x):
    return foveal.attention(x, x, x, mask=foveal.prepare_mask(x[0, :, 0, :4] > 0))


def with_kvcache(x):
    caches = [torch.cat([x, x], 1) for _ in range(2)]
    return flash_attn.flash_attn_with_kvcache(x, *caches, x, x, cache_seqlens=2)


# By the operator that each has to show.
CALLS = {
    "attention": lambda x: foveal.attention(x, x, x, causal=True, out_dtype="float32"),
    "attention adapter": lambda x: ours.attention(x, x, x, window=(1, 0), return_lse=True)[1],
    "attention into out": partly_owned,
    "attention as sdpa": lambda x: foveal.scaled_dot_product_attention(x, x, x),
    "attention routed": routed,
    "append by flash_attn": with_kvcache,
    "mask_blocks": with_prepared_mask,
    "matmul": lambda x: foveal.matmul(x, x.mT, workspace=x.new_empty(1 << 16)),
    "apply_rope": lambda x: foveal.apply_rope(x, indices(), ROPE),
    "append": lambda x: appended(foveal, x, torch.float32),
    "append with scales": lambda x: appended(ours, x, torch.int8),
    "append with queries": with_queries,
    "rms_norm": lambda x: foveal.rms_norm(x, x[0, 0, 0]),
    "rms_norm of a sum": lambda x: sum(ours.rms_norm(x, residual=x * x)),
    "merge": lambda x: foveal.merge([x, -x], [x.sum(-1).mT, x.amax(-1).mT])[0],
}
TRACERS = {
    "make_fx": lambda call, x: make_fx(call)(x),
    "before dispatch": lambda call, x: make_fx(call, pre_dispatch=True)(x),
    "fake": lambda call, x: make_fx(call, tracing_mode="fake")(x),
    "functionalize": lambda call, x: make_fx(torch.func.functionalize(call))(x),
    # torch 2.16 has dropped the public name, but not the tracer.
    "jit": lambda call, x: torch.jit._trace.trace(call, x, check_trace=False),
}


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("name", CALLS)
def test_a_trace_holds_the_operator_and_not_its_result(name, tracer):
    first, second = torch.randn(2, *SHAPE)
    traced = TRACERS[tracer](CALLS[name], first)
    assert f"foveal.{name.split()[0]}" in traced.code
    assert_close(traced(second), CALLS[name](second))


@pytest.mark.parametrize("name", CALLS)
def test_fake_tensors_get_fake_results(name):
    real = CALLS[name](torch.randn(SHAPE))
    with FakeTensorMode():
        fake = CALLS[name](torch.randn(SHAPE))
    assert (fake.shape, fake.dtype) == (real.shape, real.dtype) and type(fake) is not torch.Tensor


class Watcher(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.seen.add(func.name())
        return func(*args, **kwargs or {})


@pytest.mark.parametrize("name", CALLS)
def test_a_dispatch_mode_is_shown_the_call(name):
    x = torch.randn(SHAPE)
    with Watcher() as watcher:
        out = CALLS[name](x)
    assert f"foveal::{name.split()[0]}" in watcher.seen
    assert_close(out, CALLS[name](x))


@pytest.mark.parametrize("name", [name for name in CALLS if "routed" not in name])
def test_vmap(name):
    each = torch.randn(3, *SHAPE)
    mapped = torch.vmap(CALLS[name], in_dims=2)(each.movedim(0, 2))
    assert_close(mapped, torch.stack([CALLS[name](x) for x in each]))


def test_vmap_of_an_append_needs_a_cache_for_each_entry():
    cache = torch.zeros(SHAPE)
    with pytest.raises(ValueError, match="k_cache is written"):
        torch.vmap(lambda x: foveal.append(x, None, cache, None, indices()))(torch.ones(2, *SHAPE))


@pytest.mark.parametrize("name", ["attention", "attention as sdpa", "matmul", "append", "merge"])
@pytest.mark.parametrize("traced", [False, True])
def test_a_tangent_is_refused(name, traced):
    x = torch.randn(SHAPE)
    call, plain = make_fx(CALLS[name])(x) if traced else CALLS[name], CALLS[name](x)
    with pytest.raises(ValueError, match="tangent"):
        torch.func.jvp(call, (x,), (x,))
    with forward_ad.dual_level():
        assert_close(call(x), plain)
        with pytest.raises(ValueError, match="tangent"):
            call(forward_ad.make_dual(x, x))


def test_an_operator_fails_when_its_gradient_is_asked_for():
    with torch.enable_grad():
        x = torch.ones(2, 2, requires_grad=True)
        with pytest.raises(RuntimeError, match="no backward pass"):
            torch.ops.foveal.matmul(x, x).sum().backward()


WITHOUT_OPERATOR = {
    "move_keys": lambda x: foveal.move_keys(x, indices(), indices() + 1, ROPE),
    "plan": lambda x: foveal.plan_attention(x, x, x)(x, x, x),
    "KVCache": lambda x: foveal.KVCache(x, pages=1, kv_heads=2, head_dim=8).append(x, x),
}


@pytest.mark.parametrize("name", WITHOUT_OPERATOR)
def test_a_call_with_no_operator_cannot_be_traced_but_can_be_watched(name):
    x = torch.randn(SHAPE)
    for tracer in ("make_fx", "before dispatch", "jit"):
        with pytest.raises(ValueError, match="traced, transformed or faked"):
            TRACERS[tracer](WITHOUT_OPERATOR[name], x)
    with Watcher():
        WITHOUT_OPERATOR[name](x)


X = torch.full(SHAPE, 3.0)
LSE = X.sum(-1).mT
WRITES = {
    "matmul's out": ((1, 4, 2, 2), lambda o: foveal.matmul(X, X.mT, out=o)),
    "a view": ((2, *SHAPE), lambda o: foveal.attention(X, X, X, out=o[1])),
    "lse": (LSE.shape, lambda o: ours.attention(X, X, X, lse=o)),
    "a NumPy call's out": (SHAPE, lambda o: foveal.attention(X.numpy(), X, X, out=o)),
    "a plan's out": (SHAPE, lambda o: foveal.plan_attention(X, X, X)(X, X, X, out=o)),
    "workspace": ((1 << 16,), lambda o: foveal.attention(X, X, X, workspace=o)),
    "apply_rope": (SHAPE, lambda o: foveal.apply_rope(o, None, ROPE, out=o)),
    "move_keys": (SHAPE, lambda o: foveal.move_keys([o], indices(), indices() + 1, ROPE)),
    "append": (SHAPE, lambda o: foveal.append(X, X, X.clone(), o, indices())),
    "the operator": (
        SHAPE,
        lambda o: torch.ops.foveal.append(X, None, o, None, indices(), None, None),
    ),
    "a token's scale": (
        SHAPE[:3],
        lambda o: foveal.append(X, None, X.to(torch.int8), None, indices(), k_scale=o),
    ),
    "append's q": (
        SHAPE,
        lambda o: foveal.append(
            X, None, X + 1, None, indices(), rope=ROPE, positions=indices(), q=o
        ),
    ),
    "rms_norm's total": (SHAPE, lambda o: foveal.rms_norm(X, residual=o, total=o)),
    "merge": (SHAPE, lambda o: foveal.merge([X, X], [LSE, LSE], out=o)),
}


def assert_autograd_notices(saved, write):
    with torch.enable_grad():
        loss = (torch.ones(saved.shape, requires_grad=True) * saved).sum()
        write(saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@pytest.mark.parametrize("name", WRITES)
def test_a_write_to_a_saved_tensor_is_noticed(name):
    shape, write = WRITES[name]
    assert_autograd_notices(torch.ones(shape), write)
    with torch.inference_mode():
        write(torch.ones(shape))


def test_a_write_by_a_cache_is_noticed():
    cache = foveal.KVCache(X, pages=1, kv_heads=2, head_dim=8)
    assert_autograd_notices(cache.attention_args()["v"], lambda _: cache.append(X, X))


def test_what_is_not_written_keeps_its_version():
    x, out = torch.ones(SHAPE), torch.ones(SHAPE)
    foveal.plan_attention(x, x, x, out=out)
    foveal.attention(x, x, x)
    with pytest.raises(ValueError, match="softcap"):
        foveal.attention(x, x, x, out=out, softcap=-1)
    assert x._version == out._version == 0
