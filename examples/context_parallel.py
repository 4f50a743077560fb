"""Prefill and a decode step with the keys spread over several devices.

Run: torchrun --nproc-per-node 2 examples/context_parallel.py
"""

import os
from datetime import timedelta

import torch
import torch.distributed as dist

import foveal
from foveal.integrations.distributed import decode_attention, ring_attention, shard, unshard

on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
if on_gpus:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl" if on_gpus else "gloo", timeout=timedelta(seconds=60))

torch.manual_seed(0)  # Every rank makes the whole sequence here, to check the result.
q, k, v = torch.randn(3, 1, 1000, 4, 64).to("cuda" if on_gpus else "cpu")
expected = foveal.attention(q, k, v, causal=True)

k_share, v_share = shard(k), shard(v)
out = ring_attention(shard(q), k_share, v_share, causal=True)
torch.testing.assert_close(unshard(out), expected)
torch.testing.assert_close(decode_attention(q[:, -1:], k_share, v_share), expected[:, -1:])

if dist.get_rank() == 0:
    print(f"{dist.get_world_size()} ranks gave one device's results")
dist.destroy_process_group()
