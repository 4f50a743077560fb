"""Makes a function of foveal's one step in the graphs that vLLM compiles."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from vllm.utils.torch_utils import direct_register_custom_op

import foveal

_Result = TypeVar("_Result")


def operator(
    function: Callable[..., _Result], trace: Callable[..., Any], writes: Sequence[str] = ()
) -> Callable[..., _Result]:
    """Registers `_name` as `vllm::foveal_name`. `trace` gives its results' shapes.

    The function returned calls it, and spares a real tensor the cost of torch's dispatcher.
    """
    name = f"foveal{function.__name__}"
    direct_register_custom_op(name, function, mutates_args=list(writes), fake_impl=trace)
    registered = getattr(torch.ops.vllm, name)

    def call(x: torch.Tensor, *others: Any) -> Any:
        if torch.compiler.is_compiling() or type(x) is not torch.Tensor or x.is_meta:
            return registered(x, *others)
        return function(x, *others)

    return call


def mark_graph(config: Any, *choices: Any) -> None:
    """Puts choices that shape the graph into the key of vLLM's compile cache."""
    if isinstance(others := config.additional_config, dict):
        text = repr((others.get("foveal", foveal.__version__), choices))
        config.additional_config = others | {"foveal": hashlib.sha256(text.encode()).hexdigest()}
