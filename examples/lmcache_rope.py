"""Puts foveal's re-positioning into LMCache, and moves keys with it. Needs lmcache."""

import lmcache
import torch

import foveal.integrations.lmcache

with torch.device(lmcache.torch_device_type):
    angles = torch.outer(torch.arange(1024.0), 10000 ** -(torch.arange(32) / 32))
    old_positions, keys = torch.arange(100), torch.randn(100, 8, 64)
cos_sin_cache = torch.cat([angles.cos(), angles.sin()], 1)


def moved() -> torch.Tensor:
    key = keys.clone()
    lmcache.device_ops.rotary_embedding_k_fused(
        old_positions, old_positions + 500, key, 64, cos_sin_cache, True
    )
    return key


expected = moved()
foveal.integrations.lmcache.install()
torch.testing.assert_close(moved(), expected)
print(f"largest difference from LMCache's own: {(moved() - expected).abs().max():.1e}")
