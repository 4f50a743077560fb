"""A race with a peer that ends its process, as FlashAttention-3 does on a CUDA error."""

import os
from unittest import mock

from foveal.bench import _race
from foveal.bench._matmul import MatmulCase


def race_with_exits(shape, judge):
    peers = {"torch": _race.make_case(shape, "cpu").peers()["torch"]}
    if shape.m == 1:
        peers = {"quitter": lambda: os._exit(3)} | peers
    with mock.patch.object(MatmulCase, "peers", return_value=peers):
        return _race.race(shape, judge, device="cpu", replays=1)
