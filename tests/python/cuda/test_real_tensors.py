"""A pretrained model's q, k and v, whose scores are far from normal, on the tuned kernels.

For a machine with no network, save them elsewhere by running this file with a path, and with
tests/python on PYTHONPATH. Then name the copy in FOVEAL_TEST_TENSORS.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pytest

from support import reference
from support.arrays import DTYPES
from support.checks import SCHEDULES, check_attention

MODEL, TOKENS, LAYERS = "HuggingFaceTB/SmolLM2-135M-Instruct", 1024, (0, 3, 16, 29)
SAVED = os.environ.get("FOVEAL_TEST_TENSORS")

pytestmark = [pytest.mark.backends("cpu", "hopper"), *[pytest.mark.download] * (not SAVED)]


def tensors_of_the_model():
    """The bits of bfloat16 [layers, 1, tokens, heads, dim], for the first KV head of each layer."""
    import torch
    import transformers
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    seen = {"q": [], "k": [], "v": []}

    def record(layer, q, k, v, mask, **keywords):
        if layer.layer_idx in LAYERS:
            for name, x in zip(
                seen, (q[:, : layer.num_key_value_groups], k[:, :1], v[:, :1]), strict=True
            ):
                seen[name].append(x.transpose(1, 2).bfloat16().view(torch.int16).numpy())
        return sdpa_attention_forward(layer, q, k, v, mask, **keywords)

    transformers.AttentionInterface.register("real_tensors", record)
    model = transformers.AutoModel.from_pretrained(
        MODEL, dtype=torch.float32, attn_implementation="real_tensors"
    )
    text = (Path(__file__).parents[3] / "LICENSE").read_text()
    ids = transformers.AutoTokenizer.from_pretrained(MODEL)(" ".join(text.split()))["input_ids"]
    with torch.no_grad():
        model(torch.tensor([ids[:TOKENS]]))
    return {name: np.stack(layers) for name, layers in seen.items()}


@pytest.fixture(scope="module")
def tensors():
    bits = np.load(SAVED) if SAVED else tensors_of_the_model()
    return [bits[name].view(DTYPES["bf16"]) for name in "qkv"]


def check(backend, kernel, arrays, dtype, **options):
    """On Hopper, with that kernel's best build under each schedule that it has."""
    q, k, v = (x.astype(np.float32).astype(DTYPES[dtype]) for x in arrays)
    plans = []
    for schedule in SCHEDULES:
        if backend.is_cpu:
            plans.append(schedule)
            continue
        kernels = [one.kernel for one in backend.explain(q, k, v, **options, **schedule).candidates]
        plans.append({**schedule, "candidate": kernels.index(kernel)})
    out, _ = check_attention(backend, q, k, v, **options, plans=plans)
    expected, _ = reference.attention(q, k, v, **options)
    error = np.linalg.norm(out.astype(np.float64) - expected) / np.linalg.norm(expected)
    print(f"{backend.name}, {q.shape[1]} queries, {dtype}: error {error:.2g}")


@pytest.mark.parametrize("layer", range(len(LAYERS)), ids=[f"layer{one}" for one in LAYERS])
@pytest.mark.parametrize("dtype", ["bf16", "f16"])
class TestRealTensors:
    def test_prefill(self, backend, tensors, dtype, layer):
        arrays = [x[layer] for x in tensors]
        check(backend, "hopper_attention", arrays, dtype, causal=True)

    def test_decode(self, backend, tensors, dtype, layer):
        """Sequences of many lengths, which share their pages."""
        q, k, v = (x[layer, 0] for x in tensors)
        lengths = np.linspace(1, TOKENS, 48).astype(np.int32)
        pools = [x.reshape(-1, 16, *x.shape[1:]) for x in (k, v)]
        table = np.tile(np.arange(TOKENS // 16, dtype=np.int32), (len(lengths), 1))
        options = {"page_table": table, "kv_lens": lengths}
        check(backend, "decode", [q[lengths - 1, None], *pools], dtype, **options)


if __name__ == "__main__":
    np.savez_compressed(sys.argv[1], **tensors_of_the_model())
