"""Two and four processes on gloo, and one on NCCL, over the loopback interface."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import foveal
from foveal.integrations import distributed

HERE = Path(__file__).parent


def run(*arguments):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    environment["CUDA_VISIBLE_DEVICES"] = ""
    done = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done


def test_every_scenario(tmp_path):
    done = run(HERE / "ranks.py", tmp_path)
    verdicts = [line.split()[1] for line in done.stdout.splitlines() if line.endswith("ed")]
    assert verdicts == ["passed"] * 17, done.stdout + done.stderr


@pytest.mark.backends("cuda")
def test_one_rank_on_nccl(backend, tmp_path, monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    q, k, v = torch.randn(3, 2, 300, 2, 64, dtype=torch.bfloat16, device=backend.device)
    expected = foveal.attention(q, k, v, causal=True)
    dist.init_process_group("nccl", f"file://{tmp_path}/store", world_size=1, rank=0)
    try:
        prefill = distributed.unshard(distributed.ring_attention(q, k, v, causal=True))
        decode = distributed.decode_attention(q[:, -1:], k, v)
    finally:
        dist.destroy_process_group()
    torch.testing.assert_close((prefill, decode), (expected, expected[:, -1:]), rtol=0, atol=2e-2)


@pytest.mark.full
def test_the_example_under_torchrun():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    addresses = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    example = HERE.parents[2] / "examples/context_parallel.py"
    done = run("-m", "torch.distributed.run", "--nproc-per-node=2", *addresses, example)
    assert "2 ranks" in done.stdout
