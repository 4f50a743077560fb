"""Times one denoising step of two diffusers transformers of random weights, on each back end.

Flux has FLUX.1's layers, on an image of 1,024 x 1,024 and 512 tokens of text. Wan has the layers of
Wan2.1-1.3B, on 81 frames of 480 x 832, which are 32,760 tokens. Both run in bfloat16 on a GPU.
"""

import argparse
import random
import statistics
import warnings
from typing import Any

import torch
from diffusers import FluxTransformer2DModel, WanTransformer3DModel

import foveal.integrations.diffusers  # noqa: F401  (It registers the name.)
from foveal.integrations import HandBackWarning

NATIVE = ("native", "_native_cudnn", "_native_flash", "_native_efficient")
Step = tuple[Any, dict[str, torch.Tensor]]


def flux(layers: int) -> Step:
    """The published model has two single-stream layers for each double one."""
    rows, columns = torch.meshgrid(torch.arange(64), torch.arange(64), indexing="ij")
    return FluxTransformer2DModel(num_layers=layers, num_single_layers=2 * layers), {
        "hidden_states": torch.randn(1, 4096, 64),
        "encoder_hidden_states": torch.randn(1, 512, 4096),
        "pooled_projections": torch.randn(1, 768),
        "img_ids": torch.stack([0 * rows, rows, columns], -1).flatten(0, 1).float(),
        "txt_ids": torch.zeros(512, 3),
    }


def wan(layers: int) -> Step:
    return WanTransformer3DModel(num_layers=layers, num_attention_heads=12, ffn_dim=8960), {
        "hidden_states": torch.randn(1, 16, 21, 60, 104),
        "encoder_hidden_states": torch.randn(1, 512, 4096),
    }


def run(step: Step, backend: str) -> tuple[float, torch.Tensor]:
    """The milliseconds, and the result."""
    model, inputs = step
    model.set_attention_backend(backend)
    begin, end = (torch.Event(enable_timing=True) for _ in range(2))
    begin.record()
    result = model(**inputs, timestep=torch.full((1,), 0.5)).sample
    end.record()
    end.synchronize()
    return begin.elapsed_time(end), result.float()


def race(step: Step, rounds: int) -> None:
    backends = (*NATIVE, "foveal")
    results = {name: run(step, name)[1] for name in backends}  # This compiles the kernels too.
    times: dict[str, list[float]] = {name: [] for name in backends}
    shuffler = random.Random(0)  # A step's power decides the next one's clock.
    for _ in range(rounds):
        for name in shuffler.sample(backends, len(backends)):
            times[name].append(run(step, name)[0])
    medians = {name: statistics.median(ms) for name, ms in times.items()}
    for name, median in medians.items():
        difference = (results[name] - results["native"]).norm() / results["native"].norm()
        print(f"  {name:<20}{median:8.2f} ms, {difference:.1e} from native")
    best = min(medians[name] for name in NATIVE)
    print(f"  best native / foveal: {best / medians['foveal']:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("torch sees no GPU")
    warnings.simplefilter("error", HandBackWarning)  # torch would be timed against itself.

    torch.manual_seed(0)
    torch.set_default_dtype(torch.bfloat16)
    with torch.device("cuda"), torch.inference_mode():
        for make in (flux, wan):
            print(f"{make.__name__} on {torch.cuda.get_device_name()}")
            race(make(args.layers), args.rounds)


if __name__ == "__main__":
    main()
