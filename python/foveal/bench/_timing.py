"""Times entrants in turns, over input sets that no cache holds."""

import functools
import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import torch

Inputs = dict[str, torch.Tensor]
Call = Callable[[Inputs], object]
Key = TypeVar("Key")

REPLAYS = 9
_ROTATED_BYTES = 160e6  # Three times an H100's L2.
_MOST_SETS = 96
_LEAST_CALLS = 4
_PAUSE_CYCLES = 2_000_000  # A millisecond, at 2 GHz.
_SUSTAINED_US = 4e5
_LONGEST_REST_SECONDS = 1.0
_HOST_TURN_SECONDS = 0.02


def rotated(inputs: Inputs) -> list[Inputs]:
    """`inputs`, and enough copies that each call finds its own out of cache."""
    size = sum(tensor.nbytes for tensor in inputs.values())
    count = min(math.ceil(_ROTATED_BYTES / max(size, 1)), _MOST_SETS)
    return [inputs] + [{n: t.clone() for n, t in inputs.items()} for _ in range(count - 1)]


def _event() -> torch.Event:
    event = torch.Event("cuda", enable_timing=True)
    event.record()
    return event


def _paused_turns(graphs: Sequence[torch.cuda.CUDAGraph], replays: int) -> list[float]:
    """Each graph's median microseconds."""
    filler = torch.zeros(int(_ROTATED_BYTES) // 4, device="cuda")

    def turn(graph: torch.cuda.CUDAGraph) -> tuple[torch.Event, torch.Event]:
        # Or an entrant whose loads evict little would find the inputs of the one before it in L2.
        filler.sum()
        # One idle thread pauses, so the host's launch hides behind it and is not timed.
        torch.cuda._sleep(_PAUSE_CYCLES)  # type: ignore[no-untyped-call]
        begin = _event()
        graph.replay()
        return begin, _event()

    for graph in graphs:
        graph.replay()  # The first replay uploads the graph.
    rounds = [[turn(graph) for graph in graphs] for _ in range(replays)]
    torch.cuda.synchronize()
    return [
        statistics.median(1e3 * begin.elapsed_time(end) for begin, end in turns)
        for turns in zip(*rounds, strict=True)
    ]


def _sustained_turn(graph: torch.cuda.CUDAGraph, paused_us: float) -> float:
    """The graph's mean microseconds in the second half, by when the clock has settled."""
    half = math.ceil(_SUSTAINED_US / 2 / paused_us)
    ends = []
    for _ in range(2):
        for _ in range(half):
            graph.replay()
        ends.append(_event())
    torch.cuda.synchronize()
    return 1e3 * ends[0].elapsed_time(ends[1]) / half


# One for each device, since libraries keep a workspace for each stream that they meet.
_capture_stream = functools.cache(torch.cuda.Stream)


def _gpu_times(
    entrants: Sequence[Call],
    sets: Sequence[Inputs],
    device: torch.device,
    regime: str,
    replays: int,
) -> list[float]:
    calls = list(sets) * math.ceil(_LEAST_CALLS / len(sets))
    spaced, spacer = regime != "burst", torch.zeros(8, device=device)
    stream = _capture_stream(device)
    pool = torch.cuda.graph_pool_handle()  # Each graph reuses the memory of those before it.

    def capture(call: Call) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            call(calls[0])  # Libraries set up their state for a stream at its first call.
            graph.capture_begin(pool)
            try:
                for inputs in calls:
                    if spaced:
                        spacer.neg_()
                    call(inputs)
            finally:
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(stream)
        return graph

    spacer.neg_()  # Its kernel is loaded outside a capture.
    graphs = [capture(entrant) for entrant in entrants]
    spacers = [capture(lambda _: None)] if spaced else []
    times = _paused_turns(graphs + spacers, replays)
    spacers_us = times.pop() if spaced else 0
    if regime == "sustained":
        times = [_sustained_turn(graph, us) for graph, us in zip(graphs, times, strict=True)]
    else:
        # A GPU that met its power limit stays slow for a while, which the next shape must not pay.
        time.sleep(min(replays * sum(times) / 1e6, _LONGEST_REST_SECONDS))
    return [(us - spacers_us) / len(calls) for us in times]


def _host_clock_times(
    entrants: Sequence[Call], sets: Sequence[Inputs], replays: int, wait: Callable[[], None] | None
) -> list[float]:
    """A device that must be waited for gets its calls in batches, each as many as all before."""
    used = 0

    def turn(entrant: Call) -> float:
        nonlocal used
        calls, begin = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - begin) < _HOST_TURN_SECONDS or calls == 0:
            for _ in range(max(calls, 1) if wait else 1):
                entrant(sets[(used + calls) % len(sets)])
                calls += 1
            if wait:
                wait()
        used += calls
        return 1e6 * elapsed / calls

    rounds = [[turn(entrant) for entrant in entrants] for _ in range(replays)]
    return [statistics.median(turns) for turns in zip(*rounds, strict=True)]


def time_calls(
    entrants: Mapping[Key, Call],
    sets: Sequence[Inputs],
    regime: str = "apart",
    replays: int = REPLAYS,
) -> dict[Key, float]:
    """The microseconds of each entrant's call on one of `sets`. Only CUDA has regimes."""
    device, calls = next(iter(sets[0].values())).device, list(entrants.values())
    if device.type == "cuda":
        with torch.cuda.device(device):
            times = _gpu_times(calls, sets, device, regime, replays)
    else:
        wait = functools.partial(torch.xpu.synchronize, device) if device.type == "xpu" else None
        times = _host_clock_times(calls, sets, replays, wait)
    return dict(zip(entrants, times, strict=True))
