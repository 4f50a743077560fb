"""Races foveal against FlashAttention inside vLLM, on two mixes of requests.

Each engine is a process with the same random weights and an empty kernel cache. The engines start
side by side and then take turns. Requests arrive at fixed steps, so all see the same batches.
Needs vLLM and an NVIDIA GPU with 18 GB for each engine. docs/serving.md has the results.
"""

import argparse
import collections
import itertools
import json
import multiprocessing
import os
import re
import sys
import tempfile
import time
import traceback
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

# Half of Llama-3-8B's layers. Tied embeddings save memory and change no time.
LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "bfloat16",
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 32768,
    "rope_theta": 500000.0,
    "tie_word_embeddings": True,
}
ENGINE = {
    "load_format": "dummy",
    "skip_tokenizer_init": True,
    "block_size": 16,
    "max_num_seqs": 256,
    "max_num_batched_tokens": 8192,
    "kv_cache_memory_bytes": 7 << 30,
    "gpu_memory_utilization": 0.05,  # With the cache's size given, only a check of free memory.
}
SETTINGS = {
    "FlashAttention": {"attention_backend": "FLASH_ATTN"},
    "foveal": {"attention_backend": "FOVEAL"},
    "foveal+linear": {"attention_backend": "FOVEAL", "quantization": "foveal"},
}
MODES = {"compiled": {}, "uncompiled": {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"}}
# The first pattern that a kernel's name matches gives its kind.
KINDS = {
    "append": "reshape_and_cache|foveal_transfer",
    "matmul": "gemm|nvjet|splitKreduce|matmul",
    "norm": "rms_norm|foveal_norm",
    "attention": "flash|foveal",
    "the rest": "",
}


class Request(NamedTuple):
    arrival: int  # The step.
    prompt: int
    new: int


def long_mix() -> list[Request]:
    prompts = (8000, 30000, 12000, 24000, 16000, 20000)
    return [Request(8 * index, prompt, 192) for index, prompt in enumerate(prompts)]


def chat_mix() -> list[Request]:
    rng = np.random.default_rng(0)
    prompts = rng.lognormal(np.log(500), 0.8, 192).clip(8, 8000).astype(int).tolist()
    new = rng.lognormal(np.log(100), 0.6, 192).clip(4, 1000).astype(int).tolist()
    return [
        Request(2 * index, *sizes) for index, sizes in enumerate(zip(prompts, new, strict=True))
    ]


MIXES = {"long": long_mix(), "chat": chat_mix()}
# For the log-probabilities: prefill, chunked prefill, decode, and steps that mix them.
PROBE = [Request(2 * index, size, 24) for index, size in enumerate((5, 700, 33, 2500, 130, 1, 300))]


class Engine:
    """One vLLM engine. It lives in a process of its own: see `call`."""

    def start(self, arguments: dict[str, Any], folder: str, shrink: int) -> float:
        """Returns the seconds that vLLM took, its import left out."""
        os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
        os.environ["FOVEAL_CACHE_DIR"] = f"{folder}/foveal"
        os.environ["VLLM_CACHE_ROOT"] = f"{folder}/vllm"
        os.environ["TRITON_CACHE_DIR"] = f"{folder}/triton"
        from vllm import LLM

        from foveal.integrations.vllm import register

        register()  # For a checkout. An installed foveal has an entry point that does it.
        begin = time.perf_counter()
        self.llm = LLM(**arguments)
        seconds = time.perf_counter() - begin
        self.llm.apply_model(redraw_weights)
        self.shrink, self.seeds = shrink, itertools.count(1)
        return seconds

    def machine(self) -> str:
        import torch
        import vllm

        gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
        return f"{gpu}, {os.cpu_count()} cores, vLLM {vllm.__version__}, torch {torch.__version__}"

    def kernels_compiled(self) -> int:
        import foveal

        return foveal.compilations()

    def serve(self, requests: list[Request], seed: int, **sampling: Any) -> tuple[float, list[Any]]:
        """Returns the seconds, and each request's output. A new seed finds no prefix cached."""
        from vllm import SamplingParams
        from vllm.sampling_params import RequestOutputKind

        engine, vocabulary = self.llm.llm_engine, self.llm.model_config.get_vocab_size()
        sampling |= {"temperature": 0, "ignore_eos": True, "detokenize": False}
        sampling["output_kind"] = RequestOutputKind.FINAL_ONLY
        rng, arrivals = np.random.default_rng([seed, len(requests)]), collections.defaultdict(list)
        for index, request in enumerate(requests):
            tokens = rng.integers(vocabulary, size=-(-request.prompt // self.shrink)).tolist()
            settings = SamplingParams(max_tokens=-(-request.new // self.shrink), **sampling)
            arrivals[request.arrival].append((str(index), {"prompt_token_ids": tokens}, settings))

        outputs, step = [], 0
        begin = time.perf_counter()
        while len(outputs) < len(requests):
            for arrival in arrivals[step]:
                engine.add_request(*arrival)
            if engine.has_unfinished_requests():
                outputs += engine.step()
            step += 1
        return time.perf_counter() - begin, sorted(outputs, key=lambda one: int(one.request_id))

    def time(self, mix: str) -> float:
        return self.serve(MIXES[mix], next(self.seeds))[0]

    def rehearse(self, mix: str) -> float:
        """A pass in which attention does nothing, outside graphs. It warms all but foveal."""
        from foveal.integrations.vllm._layer import FovealImpl

        with mock.patch.object(FovealImpl, "forward", lambda *_, output, **__: output.zero_()):
            return self.time(mix)

    def log_probabilities(self) -> dict[str, list[float]]:
        """The new tokens are forced, so that every engine scores the same text."""
        _, outputs = self.serve(PROBE, 0, prompt_logprobs=0, logprobs=0, allowed_token_ids=[7])
        places = {
            "prompt": [place for one in outputs for place in one.prompt_logprobs[1:]],
            "new": [place for one in outputs for place in one.outputs[0].logprobs],
        }
        return {
            part: [token.logprob for place in tokens for token in place.values()]
            for part, tokens in places.items()
        }

    def profile(self, mix: str) -> str:
        """The GPU's time during one more pass: each kernel's total, calls, and 10/50/90% points."""
        import torch

        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            seconds = self.time(mix)
        times = collections.defaultdict(list)
        for event in profile.profiler.kineto_results.events():
            if event.device_type() == torch.autograd.DeviceType.CUDA:
                times[event.name()].append(event.duration_ns() / 1e6)
        lines = [f"{sum(map(sum, times.values())):9.1f} ms in kernels, of {1e3 * seconds:.1f}"]
        for kind, pattern in KINDS.items():
            kernels = {name: times.pop(name) for name in list(times) if re.search(pattern, name)}
            lines.append(f"{sum(map(sum, kernels.values())):9.1f} ms {kind}")
            for name, ms in sorted(kernels.items(), key=lambda item: -sum(item[1]))[:5]:
                low, median, high = 1e3 * np.percentile(ms, (10, 50, 90))
                spread = f"{low:.1f} / {median:.1f} / {high:.1f} us"
                lines.append(f"{sum(ms):13.1f} ms {len(ms):6} x {spread:28} {name[:70]}")
        return "\n".join(lines)


def redraw_weights(model: Any) -> None:
    """vLLM's dummy weights are so small that attention would not show in the result."""
    import torch

    torch.manual_seed(0)
    for weight in model.parameters():
        if weight.dim() == 1:
            weight.data.fill_(1)
        else:
            weight.data.normal_(std=weight.shape[-1] ** -0.5)


ENGINE_OF_PROCESS = Engine()


def call(method: str, *arguments: Any) -> Any:
    return getattr(ENGINE_OF_PROCESS, method)(*arguments)


class Entrant:
    """An engine's process, and what it has measured."""

    def __init__(self, backend: str, mode: str, process: ProcessPoolExecutor) -> None:
        self.backend, self.mode, self.process = backend, mode, process
        self.name = f"{backend}, {mode}"

    def ask(self, method: str, *arguments: Any) -> Future[Any]:
        return self.process.submit(call, method, *arguments)


def start(entrants: list[Entrant], options: argparse.Namespace, folder: Path) -> list[Entrant]:
    """Returns those that started."""
    (folder / "config.json").write_text(json.dumps(LLAMA | options.config))
    starts = []
    for index, entrant in enumerate(entrants):
        arguments = ENGINE | {"model": str(folder), "compilation_config": MODES[entrant.mode]}
        arguments |= SETTINGS[entrant.backend] | options.engine
        starts.append(entrant.ask("start", arguments, str(folder / str(index)), options.shrink))
    started = []
    for entrant, seconds in zip(entrants, starts, strict=True):
        if error := seconds.exception():
            traceback.print_exception(error)
        else:
            print(f"start-up  {entrant.name:26} {seconds.result():6.1f} s")
            started.append(entrant)
    return started


def race(entrants: list[Entrant], passes: int, rehearse: bool) -> None:
    at_start = [entrant.ask("kernels_compiled").result() for entrant in entrants]
    for mix in MIXES:
        for entrant in entrants:
            if rehearse and entrant.backend == "foveal":
                print(f"rehearsal {entrant.name:26} {entrant.ask('rehearse', mix).result():.3f} s")
        seconds: dict[Entrant, list[float]] = {entrant: [] for entrant in entrants}
        for entrant in entrants * passes:
            seconds[entrant].append(entrant.ask("time", mix).result())
        for entrant, (first, *later) in seconds.items():
            peer = next(other for other in entrants if other.mode == entrant.mode)
            print(
                f"{mix:9} {entrant.name:26} {' '.join(f'{s:.3f}' for s in seconds[entrant])} s:"
                f" {np.median(seconds[peer][1:]) / np.median(later):.3f}x after the first pass;"
                f" first over second {first / later[0]:.3f}"
            )
    for entrant, before in zip(entrants, at_start, strict=True):
        later = entrant.ask("kernels_compiled").result() - before
        print(
            f"compiled  {entrant.name:26} {before} of foveal's kernels at start-up, {later} later"
        )


def compare(entrants: list[Entrant]) -> None:
    """With both modes, the peer's other one shows how far rounding alone moves the figures."""
    answers = [entrant.ask("log_probabilities") for entrant in entrants]
    expected = answers[0].result()
    for entrant, answer in zip(entrants[1:], answers[1:], strict=True):
        for part, values in answer.result().items():
            error = np.abs(np.subtract(values, expected[part]))
            print(
                f"log-prob  {entrant.name:26} against {entrants[0].name}:"
                f" {len(values)} {part} tokens (deviation {np.std(values):.2f})"
                f" differ by {error.mean():.4f} on average, {error.max():.4f} at most"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--backends", nargs="+", choices=SETTINGS, default=SETTINGS, help="the first is the peer"
    )
    parser.add_argument("--modes", nargs="+", choices=MODES, default=["compiled"])
    parser.add_argument(
        "--rehearse",
        action="store_true",
        help="take vLLM's own first-time costs out of the first pass of 'foveal'",
    )
    parser.add_argument("--passes", type=int, choices=range(2, 10), default=3, help="of each mix")
    parser.add_argument(
        "--profile", choices=MODES, help="also list the kernels' times in this mode"
    )
    parser.add_argument("--config", type=json.loads, default={}, help="JSON: changes to the model")
    parser.add_argument("--engine", type=json.loads, default={}, help="JSON: arguments of vllm.LLM")
    parser.add_argument("--shrink", type=int, default=1, help="divides all lengths")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)

    spawn = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        wanted = [
            Entrant(backend, mode, stack.enter_context(ProcessPoolExecutor(1, spawn)))
            for mode in options.modes
            for backend in options.backends
        ]
        entrants = start(wanted, options, folder)
        if not entrants:
            sys.exit("no engine started")
        print(f"machine   {entrants[0].ask('machine').result()}")
        race(entrants, options.passes, options.rehearse)
        compare(entrants)
        for mix in MIXES:
            for entrant in entrants:
                if entrant.mode == options.profile:
                    print(f"\n{mix}: {entrant.name}\n{entrant.ask('profile', mix).result()}")
    if entrants != wanted:
        sys.exit("some engines did not start")


if __name__ == "__main__":
    main()
