import runpy
import sys
import types
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import foveal
from foveal.integrations import lmcache as ours

EXAMPLE = Path(__file__).parents[3] / "examples/lmcache_rope.py"
FUNCTIONS = ("rotary_embedding_k_fused", "rotary_embedding_k_fused_strided")


def positions_and_table(rotary_dim=8):
    angles = torch.randn(20, rotary_dim // 2)
    return *torch.randint(20, (2, 5)), torch.cat([angles.cos(), angles.sin()], 1)


@pytest.mark.parametrize("is_neox", [False, True])
@pytest.mark.parametrize("form", ["heads", "flat", "trailing"])
def test_the_strided_form_moves_keys_and_leaves_values(form, is_neox, device):
    old, new, table = positions_and_table()
    packed = torch.randn(5, 3, 24)
    keys = slice(16, 24) if form == "trailing" else slice(0, 8)
    expected = packed.clone()
    rope = foveal.Rope(cos=table[:, :4], sin=table[:, 4:], interleaved=not is_neox)
    foveal.move_keys(expected[..., keys], old, new, rope)
    given = {"heads": packed, "flat": packed.flatten(1), "trailing": packed[..., keys]}[form]
    ours.rotary_embedding_k_fused_strided(old, new, given, 8, 24, table, is_neox)
    assert_close(packed, expected)


@pytest.mark.parametrize(("stride", "message"), [(4, "head_size is 8"), (16, "key has shape")])
def test_a_wrong_stride(stride, message):
    old, new, table = positions_and_table()
    with pytest.raises(ValueError, match=message):
        ours.rotary_embedding_k_fused_strided(
            old, new, torch.ones(5, 3, 24), 8, stride, table, True
        )


def test_install_in_a_stand_in(monkeypatch):
    package, operators = types.ModuleType("lmcache"), types.ModuleType("operators")
    monkeypatch.setitem(sys.modules, "lmcache", package)
    with pytest.raises(ImportError, match="no device_ops"):
        ours.install()
    package.device_ops = operators
    ours.install()
    assert all(getattr(operators, name) is getattr(ours, name) for name in FUNCTIONS)


@pytest.mark.full
def test_against_the_real_package(monkeypatch):
    """LMCache is not among the test requirements: it brings some 50 packages, and pins NumPy."""
    monkeypatch.setenv("LMCACHE_TRACK_USAGE", "false")
    lmcache = pytest.importorskip("lmcache")
    theirs = [getattr(lmcache.device_ops, name) for name in FUNCTIONS]
    runpy.run_path(EXAMPLE, run_name="__main__")
    for name, original, sizes in zip(FUNCTIONS, theirs, [(16,), (8, 16)], strict=True):
        installed = getattr(lmcache.device_ops, name)
        assert installed is getattr(ours, name)
        for is_neox in (False, True):
            with torch.device(lmcache.torch_device_type):
                old, new, table = positions_and_table()
                keys = torch.randn(5, 3, 16).repeat(2, 1, 1, 1)
            original(old, new, keys[0], *sizes, table, is_neox)
            installed(old, new, keys[1], *sizes, table, is_neox)
            assert_close(keys[1], keys[0])
