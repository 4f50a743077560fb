"""Times a pretrained decoder and encoder on OpenVINO's CPU plug-in, as they are and fused.

Needs optimum-intel for the first run, which downloads the models and converts them into --models.
"""

import argparse
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")

import numpy as np
import openvino as ov

from foveal.integrations.openvino import fuse

DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENCODER = "answerdotai/ModernBERT-base"
SHORT = 128
BEAMS = 4
STEPS = 24

Inputs = dict[str, np.ndarray]
Calls = Iterator[tuple[str, Inputs]]


def convert_decoder(path: Path) -> None:
    from optimum.intel import OVModelForCausalLM

    model = OVModelForCausalLM.from_pretrained(DECODER, export=True, compile=False)
    model.save_pretrained(path.parent)


def convert_encoder(path: Path) -> None:
    import torch
    from transformers import AutoModel

    tokens = torch.ones(2, 200, dtype=torch.long)
    example = {"input_ids": tokens, "attention_mask": tokens}
    ov.save_model(ov.convert_model(AutoModel.from_pretrained(ENCODER), example_input=example), path)


def tokens_after(past: int, batch: int, count: int) -> Inputs:
    return {
        "input_ids": np.random.default_rng(past).integers(1000, 20000, (batch, count)),
        "attention_mask": np.ones((batch, past + count), np.int64),
    }


def encode(length: int) -> Calls:
    yield "one pass", tokens_after(0, 1, length)


def generate(length: int) -> Calls:
    """A prompt, greedy steps, and then steps in which each beam picks a random parent."""
    rng, past, rows = np.random.default_rng(0), 0, 1
    plan = [("prefill", 1, length), ("first step", 1, 1), *[("decode step", 1, 1)] * STEPS]
    for name, batch, count in plan + [(f"{BEAMS}-beam step", BEAMS, 1)] * STEPS:
        inputs = tokens_after(past, batch, count)
        inputs["position_ids"] = np.tile(np.arange(past, past + count), (batch, 1))
        inputs["beam_idx"] = rng.integers(rows, size=batch, dtype=np.int32)
        yield name, inputs
        past, rows = past + count, batch


def requests_for(path: Path, config: dict[str, Any]) -> list[ov.InferRequest]:
    core = ov.Core()
    original, fused = core.read_model(path), core.read_model(path)
    if left := [str(outcome) for outcome in fuse(fused) if not outcome.fused]:
        raise SystemExit("\n".join(left))
    return [core.compile_model(x, "CPU", config).create_infer_request() for x in (original, fused)]


def race(
    requests: list[ov.InferRequest],
    calls: Callable[[], Calls],
    rounds: int,
    clock: Callable[[], float],
) -> None:
    """The models take turns at each call."""
    times: dict[str, list[list[float]]] = defaultdict(lambda: [[], []])
    differences: dict[str, float] = defaultdict(float)
    for _ in range(rounds):
        for request in requests:
            request.reset_state()
        for name, inputs in calls():
            lasts = []
            for request, own in zip(requests, times[name], strict=True):
                begin = clock()
                result = request.infer(inputs, share_outputs=True)[0]
                own.append(1e3 * (clock() - begin))
                lasts.append(result[:, -1])
            difference = np.abs(lasts[0] - lasts[1]).max() / np.abs(lasts[0]).max()
            differences[name] = max(differences[name], difference)
    for name, both in times.items():
        theirs, ours = map(statistics.median, both)
        figures = f"{theirs:10.1f} {ours:10.1f} {theirs / ours:8.2f}x {differences[name]:11.0e}"
        print(f"  {name:<14}{figures}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, default=Path("build/openvino-models"))
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--rounds", type=int, default=1, help="at --tokens")
    parser.add_argument(
        "--cpu-time", action="store_true", help="time one thread by CPU time, for a busy machine"
    )
    args = parser.parse_args()
    config = {"INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False} if args.cpu_time else {}
    clock = time.process_time if args.cpu_time else time.perf_counter

    print(f"OpenVINO {ov.get_version()}, {ov.Core().get_property('CPU', 'FULL_DEVICE_NAME')}")
    print(f"{'median ms':<16}{'OpenVINO':>10} {'foveal':>10} {'speed-up':>9} {'difference':>11}")
    for name, convert, calls in (
        (DECODER, convert_decoder, generate),
        (ENCODER, convert_encoder, encode),
    ):
        path = args.models / name / "openvino_model.xml"
        if not path.exists():
            convert(path)
        requests = requests_for(path, config)
        # The short rounds also warm both models up.
        for length, rounds in (SHORT, 3), (args.tokens, args.rounds):
            print(f"{name}, {length} tokens")
            race(requests, lambda calls=calls, length=length: calls(length), rounds, clock)


if __name__ == "__main__":
    main()
