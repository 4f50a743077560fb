"""Times a training step of a Llama-shaped model of random weights, with "sdpa" and with "foveal".

A step is the forward and backward passes; the optimiser would add the same time to both. On a GPU
the layers are Llama-3-8B's, in bfloat16. On the CPU they are SmolLM2-135M's, in float32.
"""

import argparse
import statistics
import time
import warnings
from typing import Any

import torch
from transformers import LlamaConfig, LlamaModel

import foveal.integrations.transformers  # noqa: F401  (It registers the name.)
from foveal.integrations import HandBackWarning

FIELDS = ("hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads")
SIZES = {"cuda": (4096, 14336, 32, 8), "cpu": (576, 1536, 9, 3)}
ENTRANTS = ("sdpa", "foveal")
VOCABULARY = 1024


def step(model: Any, tokens: torch.Tensor) -> tuple[float, int]:
    """Its milliseconds, and the bytes that autograd held between the passes."""
    held = {}

    def note(x: torch.Tensor) -> torch.Tensor:
        held[x.untyped_storage().data_ptr()] = x.untyped_storage().nbytes()
        return x

    def now() -> float:
        if tokens.is_cuda:
            torch.cuda.synchronize()
        return 1e3 * time.perf_counter()

    model.zero_grad()
    begin = now()
    with torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
        loss = model(tokens, use_cache=False).last_hidden_state.sin().mean()
    loss.backward()
    return now() - begin, sum(held.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--device", choices=SIZES, default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument("--tokens", type=int, default=8192)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    warnings.simplefilter("error", HandBackWarning)  # sdpa would be timed against itself.

    torch.manual_seed(0)
    settings: dict[str, Any] = dict(zip(FIELDS, SIZES[args.device], strict=True))
    config = LlamaConfig(vocab_size=VOCABULARY, num_hidden_layers=args.layers, **settings)
    with torch.device(args.device):
        dtype = torch.float32 if args.device == "cpu" else torch.bfloat16
        model: Any = LlamaModel._from_config(config, dtype=dtype).train()
        tokens = torch.randint(VOCABULARY, (1, args.tokens))

    results: dict[str, list[tuple[float, int]]] = {name: [] for name in ENTRANTS}
    for _ in range(1 + args.rounds):  # The first compiles kernels.
        for name in ENTRANTS:
            model.set_attn_implementation(name)
            results[name].append(step(model, tokens))
    print(f"{args.device}, {args.layers} layers, {args.tokens} tokens: median ms, and MiB held")
    for name, (_, *steps) in results.items():
        median = statistics.median(ms for ms, _ in steps)
        print(f"{name:<8}{median:10.1f}{steps[0][1] / 2**20:10.1f}")


if __name__ == "__main__":
    main()
