"""torch's scaled_dot_product_attention, and the routing of a model's calls to it."""

import math
import types
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, cast

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from foveal.integrations.torch._autocast import autocast
from foveal.integrations.torch._checkpoints import ROUTES
from foveal.integrations.torch._functions import attention
from foveal.integrations.torch._gradients import needs_gradient
from foveal.integrations.torch._hand_back import obstacle, refusal, warn_of_hand_back
from foveal.integrations.torch._nested import NESTED_LAYERS

_NAME = "scaled_dot_product_attention"
_PLAIN = (Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor)
_TORCH_SDPA = torch._C._nn.scaled_dot_product_attention
_TORCH_MULTI_HEAD = functional.multi_head_attention_forward


def _is_causal_bias(mask: Any) -> bool:
    return type(mask).__name__ == "CausalBias"  # By name: importing its module loads the compiler.


def _unusual_tensor(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> str | None:
    """Says which argument is a kind of tensor that has rules of its own; None if none is."""
    for name, x in (("query", q), ("key", k), ("value", v), ("attn_mask", mask)):
        if name == "attn_mask" and (x is None or _is_causal_bias(x)):
            break
        if not isinstance(x, Tensor):
            raise TypeError(f"{_NAME}: {name} is a {type(x).__name__}; expected a torch.Tensor")
        if type(x) not in _PLAIN or x.is_nested or x.layout != torch.strided:
            return f"{name} is nested, sparse or a subclass; expected a plain tensor"
        if x.ndim < 2 and name != "attn_mask":
            raise ValueError(f"{_NAME}: {name} has {x.ndim} axes; expected [..., length, dim]")
    return None


def _with_four_axes(x: Tensor, batch: tuple[int, ...], heads: int | None = None) -> Tensor:
    """A view, unless there are several batch axes and they cannot be joined."""
    inner = (1, 1, 1, *x.shape)[-3:]
    if heads is not None and inner[0] == 1:
        inner = (heads, *inner[1:])
    return x.expand(*batch, *inner).reshape(math.prod(batch), *inner)


def _attend(q: Tensor, k: Tensor, v: Tensor, enable_gqa: bool, options: dict[str, Any]) -> Tensor:
    heads, kv_heads = q.shape[1], k.shape[1]
    if heads != kv_heads and kv_heads != 1 and not enable_gqa:
        raise ValueError(
            f"{_NAME}: key has {kv_heads} heads; expected query's {heads}, or enable_gqa=True"
        )
    if q.stride(1) >= q.stride(2):
        return cast(Tensor, attention(q, k, v, layout="bhsd", **options))
    # As torch's does, the result lies like the query: joining its heads again needs no copy.
    out: Tensor = attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), **options)
    return out.transpose(1, 2)


def _attend_broadcast(
    q: Tensor, k: Tensor, v: Tensor, enable_gqa: bool, options: dict[str, Any]
) -> Tensor:
    try:
        batch = tuple(torch.broadcast_shapes(*(x.shape[:-3] for x in (q, k, v))))  # type: ignore[no-untyped-call]
    except RuntimeError as error:
        raise ValueError(f"{_NAME}: the leading axes of query, key and value differ") from error
    rank = max(q.ndim, k.ndim, v.ndim)
    k, v = _with_four_axes(k, batch), _with_four_axes(v, batch)
    kv_heads = math.lcm(k.shape[1], v.shape[1])
    if not enable_gqa and {k.shape[1], v.shape[1]} - {1, kv_heads}:
        raise ValueError(f"{_NAME}: the leading axes of key and value differ")
    k, v = (
        x.expand(-1, kv_heads, -1, -1)
        if x.shape[1] in (1, kv_heads)
        else x.repeat_interleave(kv_heads // x.shape[1], 1)
        for x in (k, v)
    )
    mask = options["mask"]
    if mask is not None and mask.ndim > 3:
        try:
            options["mask"] = _with_four_axes(mask, batch)
        except RuntimeError as error:
            raise ValueError(
                f"{_NAME}: attn_mask has shape {tuple(mask.shape)}; "
                f"expected leading axes that broadcast to {batch}"
            ) from error
    out = _attend(_with_four_axes(q, batch, kv_heads), k, v, enable_gqa, options)
    return out.reshape((*batch, *out.shape[1:])[-rank:])


def _run(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Any,
    dropout: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    causal = "top_left" if is_causal else False
    if _is_causal_bias(mask):
        if is_causal:
            raise ValueError(f"{_NAME}: a CausalBias cannot go with is_causal")
        causal = "top_left" if mask.variant.name == "UPPER_LEFT" else "bottom_right"
        mask = None
    q, k, v, mask = autocast(q, k, v, mask)
    if k.dtype != q.dtype:  # foveal would take a quantised key, with a scale of 1.
        raise TypeError(f"{_NAME}: key has dtype {k.dtype}; expected query's, {q.dtype}")
    options = {"mask": mask, "causal": causal, "scale": scale}
    if dropout:
        options["dropout"] = dropout
    if q.ndim == k.ndim == v.ndim == 4:
        rows, (batch, heads, _, _) = q.shape, k.shape
        if rows[0] == batch == v.shape[0] and rows[1] >= heads == v.shape[1]:
            return _attend(q, k, v, enable_gqa, options)
    return _attend_broadcast(q, k, v, enable_gqa, options)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`torch.nn.functional.scaled_dot_product_attention`: causal is top-left.

    Raises:
        ValueError: Also for what only torch can do, such as float64.
    """
    reason = _unusual_tensor(query, key, value, attn_mask)
    if reason := reason or refusal(query, key, value, dropout_p, attn_mask):
        raise ValueError(f"{_NAME}: {reason}")
    return _run(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)


def _run_or_hand_back(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
    reason: str | None = None,
) -> Tensor:
    reason = reason or _unusual_tensor(query, key, value, attn_mask)
    reason = reason or obstacle(query, key, value, dropout_p, attn_mask)
    if reason is None:
        try:
            return _run(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)
        except (TypeError, ValueError) as error:  # If the call is bad, torch says so in its way.
            reason = str(error)
    out = _TORCH_SDPA(
        query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )
    warn_of_hand_back(f"torch runs {_NAME}", reason)
    return out


def _routed(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    tensors, reason = (query, key, value, attn_mask), None
    trains = not torch.compiler.is_compiling() and (dropout_p or needs_gradient(*tensors))
    if trains and ROUTES.began_checkpoint():
        reason = "a checkpoint will repeat the call; enter route_sdpa inside its function"
    return _run_or_hand_back(*tensors, dropout_p, is_causal, scale, enable_gqa, reason)


# A mode is off inside the calls that it sees, so it would miss nn.MultiheadAttention's own SDPA.
# This copy calls ours, and does not offer itself whole to the next mode, which would undo that.
_multi_head = types.FunctionType(
    _TORCH_MULTI_HEAD.__code__,
    _TORCH_MULTI_HEAD.__globals__ | {_NAME: _routed, "has_torch_function": lambda _: False},
    argdefs=_TORCH_MULTI_HEAD.__defaults__,
)


class _Router(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is _TORCH_SDPA:
            func = _routed
        elif func is _TORCH_MULTI_HEAD:
            func = _multi_head
        elif func is Tensor.unflatten and isinstance(args[1] if args[1:] else None, int):
            func = torch.unflatten  # The compiler cannot trace the method from inside a mode.
        return func(*args, **kwargs) if kwargs else func(*args)


class _Route(AbstractContextManager[Any]):
    """The mode, and what torch's own layers need in order to work under one."""

    def __init__(self) -> None:
        self._mode = _Router()

    def __enter__(self) -> Any:
        NESTED_LAYERS.enter(_Router)
        ROUTES.enter()
        return self._mode.__enter__()  # type: ignore[no-untyped-call]

    def __exit__(self, *exception: Any) -> None:
        self._mode.__exit__(*exception)  # type: ignore[no-untyped-call]
        ROUTES.leave()
        NESTED_LAYERS.leave()


def route_sdpa() -> AbstractContextManager[Any]:
    """Within this context, this thread's calls of torch's SDPA run on foveal.

    A call that foveal cannot run goes to torch, with a `HandBackWarning`.
    """
    return _Router() if torch.compiler.is_compiling() else _Route()
