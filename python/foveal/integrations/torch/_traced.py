"""Traces a score_mod or mask_mod, under `torch.compile` too."""

from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode

from foveal._tracer import Traced, trace
from foveal._tracer.values import Indexed, graph_among


class _TracedIndices(TorchFunctionMode):
    """Eagerly, torch looks inside a tuple of indices for a traced one. Dynamo does not."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__getitem__ and graph_among(args[1:]) is not None:
            return Indexed(args[0])[args[1]]
        return func(*args, **(kwargs or {}))


def traced(name: str, function: Any, q: Tensor) -> Traced:
    if not is_dynamo_compiling():
        return trace(name, function, q)
    with _TracedIndices():
        return trace(name, function, q)
