"""Tests inside real serving hosts. `make test-hosts` installs each host and runs its files."""

import importlib.util
import json
import os
import sys
import tempfile
import tomllib
from functools import partial
from pathlib import Path

import pytest

HERE = Path(__file__).parent
HOSTS = {host: importlib.util.find_spec(host) is not None for host in ("vllm", "sglang")}
collect_ignore_glob = [f"test_{host}*.py" for host, present in HOSTS.items() if not present]


def install_entry_points(folder):
    """Those of pyproject.toml, as pip would, and the one that lets vLLM run without a GPU."""
    groups = tomllib.loads((HERE.parents[2] / "pyproject.toml").read_text())
    groups = groups["project"]["entry-points"]
    groups["vllm.platform_plugins"] = {"on_cpu": "vllm_on_cpu:plug_in"}
    package = folder / "foveal_checkout-0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: foveal-checkout\nVersion: 0\n")
    with (package / "entry_points.txt").open("w") as file:
        for group, points in groups.items():
            print(f"[{group}]", *map(" = ".join, points.items()), sep="\n", file=file)
    paths = [str(folder), str(HERE / "plug_ins")]
    sys.path[:0] = paths
    os.environ["PYTHONPATH"] = os.pathsep.join([*paths, os.environ.get("PYTHONPATH", "")])


if any(HOSTS.values()):  # The hosts read all this when they are imported.
    SITE = tempfile.TemporaryDirectory()
    install_entry_points(Path(SITE.name))
    os.environ |= {
        "VLLM_HOST_IP": "127.0.0.1",
        "SGLANG_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "DO_NOT_TRACK": "1",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    }
    if not Path("/dev/nvidiactl").exists():
        os.environ |= {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
        os.environ |= {"TORCHDYNAMO_DISABLE": "1", "SGLANG_USE_CPU_ENGINE": "1"}
        os.environ["VLLM_CPU_OMP_THREADS_BIND"] = "nobind"
        os.environ["SGLANG_UNIFIED_RADIX_TREE_CORE_BACKEND"] = "python"  # Rust's needs its torch.


@pytest.fixture(scope="session")
def pretrained():
    """A small model's folder, and a function that tokenises for it."""
    import huggingface_hub
    import transformers

    folder = huggingface_hub.snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"]
    )
    return folder, transformers.AutoTokenizer.from_pretrained(folder)


@pytest.fixture
def random_model(tmp_path):
    """Saves a tiny model, with weights large enough that attention decides its result."""
    import torch
    import transformers

    def save(model_type="llama", auto=transformers.AutoModelForCausalLM, **changes):
        sizes = {"vocab_size": 256, "hidden_size": 256, "intermediate_size": 128, "head_dim": 64}
        sizes |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
        sizes |= {"max_position_embeddings": 1024, "initializer_range": 0.08}
        torch.manual_seed(0)
        folder = tempfile.mkdtemp(dir=tmp_path)
        config = transformers.AutoConfig.for_model(model_type, **sizes | changes)
        auto.from_config(config).save_pretrained(folder)
        return folder

    return save


@pytest.fixture
def calls(monkeypatch, tmp_path):
    """Returns the options of each call of foveal.attention here or in a fork, arrays as shapes.

    It also checks that on an H100, no call would need a kernel that start-up has not built.
    """
    import foveal
    from foveal import _core, _warm

    log, attention, warm = tmp_path / "calls", foveal.attention, foveal.warm
    h100, kernels = foveal.device_model("h100"), _core.KernelSet()

    def record_warm(entries, **settings):
        entries = [
            partial(attention, *one.args, **one.keywords) if isinstance(one, partial) else one
            for one in entries
        ]
        for entry in entries:
            _warm.add(kernels, entry, h100, settings["calls"], page_size=1)
        return warm(entries, **settings)

    def record(*arrays, **options):
        built = len(kernels)
        kernels.add_attention(h100, arrays, options, False)
        given = {name: getattr(one, "shape", one) for name, one in options.items()}
        given = {name: one for name, one in given.items() if one is not None and one is not False}
        with log.open("a") as file:
            print(json.dumps(given | {"unbuilt": len(kernels) - built}), file=file)
        return attention(*arrays, **options)

    def read():
        return list(map(json.loads, log.read_text().splitlines()))

    monkeypatch.setattr(foveal, "warm", record_warm)
    monkeypatch.setattr(foveal, "attention", record)
    log.touch()
    yield read
    assert not [call for call in read() if call["unbuilt"]]
