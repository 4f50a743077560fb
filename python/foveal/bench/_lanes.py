"""Races shapes in processes of their own, the lanes.

All lanes compile side by side, and then one races at a time. A kernel that faults, or a library
that exits, ends one lane and costs one entrant.
"""

import contextlib
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection

import torch

from foveal.bench._race import OURS, Judge, core_count
from foveal.bench._results import Result
from foveal.bench._shapes import Shape

Race = Callable[[Shape, Judge], Result]

_LANE_BYTES = 8e9  # Of GPU memory: a context, the peers' code and a large shape.
_EXIT_SECONDS = 5


def _serve(parent: Connection) -> None:
    """Sends each entrant's name as its turn comes, and then the result or the exception."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends its lanes.
    with contextlib.suppress(EOFError):
        while True:
            race, shape, barred = parent.recv()
            try:
                result = race(shape, Judge(barred, parent.send))
                torch.cuda.empty_cache()
            except Exception as error:  # The GPU's context may be lost with it.
                parent.send(RuntimeError(str(error).strip().partition("\n")[0] or repr(error)))
                return
            parent.send(result)


class _Lane:
    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, other_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(other_end,), daemon=True)
        self._process.start()
        other_end.close()
        self._closed = False

    def close(self) -> None:
        self._closed = True
        self._process.kill()

    def finish(self) -> None:
        """A process that ends by itself cleans up after the libraries in it."""
        self._pipe.close()
        self._process.join(_EXIT_SECONDS)

    def run(self, race: Race, shape: Shape, barred: dict[str, str]) -> Result:
        """Adds each peer that ends the process to `barred`, with the reason, and starts again."""
        while True:
            running = ""
            try:
                self._pipe.send((race, shape, barred))
                while isinstance(message := self._pipe.recv(), str):
                    running = message
                if isinstance(message, Result):
                    return message
                reason = str(message)
            except (EOFError, OSError):
                self._process.join()
                reason = f"its process ended with status {self._process.exitcode}"
            if self._closed:
                raise KeyboardInterrupt
            self.close()
            self._start()
            if running in (OURS, "", *barred):
                return Result(shape, failures={running or "the race": reason})
            barred[running] = reason


def lane_count(device: str) -> int:
    properties = torch.get_device_module(device).get_device_properties(device)
    fitting = int(properties.total_memory / _LANE_BYTES)
    return max(min(core_count(), fitting), 1)


def race_in_lanes(
    shapes: Sequence[Shape], race: Race, rehearse: Race, count: int, meanwhile: Callable[[], None]
) -> Iterator[Result]:
    """A shape races in the lane that rehearsed it, since cuDNN keeps its plans in memory alone."""
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # Each lane would repeat its warnings.
    lanes = [_Lane() for _ in range(min(count, len(shapes)))]
    barred: list[dict[str, str]] = [{} for _ in shapes]

    def rehearse_lane(first: int) -> None:
        for index in range(first, len(shapes), len(lanes)):
            lanes[first].run(rehearse, shapes[index], barred[index])

    threads = ThreadPoolExecutor(len(lanes))
    try:
        rehearsals = threads.map(rehearse_lane, range(len(lanes)))
        meanwhile()
        list(rehearsals)
        for index, shape in enumerate(shapes):
            yield lanes[index % len(lanes)].run(race, shape, barred[index])
        list(threads.map(_Lane.finish, lanes))
    finally:
        for lane in lanes:
            lane.close()
        threads.shutdown()
