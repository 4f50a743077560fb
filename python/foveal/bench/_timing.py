"""Times entrants in turns, over input sets that no cache holds."""

import functools
import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import torch

Inputs = dict[str, torch.Tensor]
Key = TypeVar("Key")

REPLAYS = 9
_ROTATED_BYTES = 160e6  # Three times an H100's L2.
_MOST_SETS = 96
_LEAST_CALLS = 4
_PAUSE_CYCLES = 2_000_000  # A millisecond, at 2 GHz.
_LONGEST_REST_SECONDS = 1.0
_CPU_TURN_SECONDS = 0.02


def rotated(inputs: Inputs) -> list[Inputs]:
    """`inputs`, and enough copies that each call finds its own out of cache."""
    size = sum(tensor.nbytes for tensor in inputs.values())
    count = min(math.ceil(_ROTATED_BYTES / max(size, 1)), _MOST_SETS)
    return [inputs] + [{n: t.clone() for n, t in inputs.items()} for _ in range(count - 1)]


class _Recorder:
    """Captures graphs in one pool, so that each reuses the memory of those before it."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._pool = torch.cuda.graph_pool_handle()
        # A pool lives only as long as some graph of it.
        self._keeper = self.capture(lambda _: torch.zeros(1, device=device), [{}])

    def capture(
        self, call: Callable[[Inputs], object], sets: Sequence[Inputs]
    ) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            call(sets[0])  # Libraries set up their state for a stream at its first call.
            graph.capture_begin(self._pool)
            try:
                for inputs in sets:
                    call(inputs)
            finally:
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(self._stream)
        return graph


_recorder = functools.cache(_Recorder)


def _gpu_turns(
    entrants: Sequence[Callable[[Inputs], object]], sets: Sequence[Inputs], replays: int
) -> list[list[float]]:
    calls = list(sets) * math.ceil(_LEAST_CALLS / len(sets))
    recorder = _recorder(torch.device("cuda", torch.cuda.current_device()))
    graphs = [recorder.capture(entrant, calls) for entrant in entrants]
    for graph in graphs:
        graph.replay()  # The first replay uploads the graph.

    def turn(graph: torch.cuda.CUDAGraph) -> list[torch.Event]:
        events = [torch.Event("cuda", enable_timing=True) for _ in range(2)]
        # One idle thread pauses, so the host's launch hides behind it and is not timed.
        torch.cuda._sleep(_PAUSE_CYCLES)  # type: ignore[no-untyped-call]
        events[0].record()
        graph.replay()
        events[1].record()
        return events

    started = time.perf_counter()
    rounds = [[turn(graph) for graph in graphs] for _ in range(replays)]
    torch.cuda.synchronize()
    # A GPU that met its power limit stays slow for a while, which the next shape must not pay for.
    time.sleep(min(time.perf_counter() - started, _LONGEST_REST_SECONDS))
    return [[1e3 * begin.elapsed_time(end) / len(calls) for begin, end in r] for r in rounds]


def _cpu_turns(
    entrants: Sequence[Callable[[Inputs], object]], sets: Sequence[Inputs], replays: int
) -> list[list[float]]:
    used = 0

    def turn(entrant: Callable[[Inputs], object]) -> float:
        nonlocal used
        calls, begin = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - begin) < _CPU_TURN_SECONDS or calls == 0:
            entrant(sets[(used + calls) % len(sets)])
            calls += 1
        used += calls
        return 1e6 * elapsed / calls

    return [[turn(entrant) for entrant in entrants] for _ in range(replays)]


def time_calls(
    entrants: Mapping[Key, Callable[[Inputs], object]],
    sets: Sequence[Inputs],
    replays: int = REPLAYS,
) -> dict[Key, float]:
    """The median microseconds of each entrant's call on one of `sets`; on a GPU, in a graph."""
    device = next(iter(sets[0].values())).device
    if device.type == "cuda":
        with torch.cuda.device(device):
            rounds = _gpu_turns(list(entrants.values()), sets, replays)
    else:
        rounds = _cpu_turns(list(entrants.values()), sets, replays)
    return {key: statistics.median(r[i] for r in rounds) for i, key in enumerate(entrants)}
