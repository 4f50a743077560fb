"""Moves a real model's KV cache by 1,000 positions, and compares it with a prefill made there.

Needs torch and transformers. Run: python examples/move_cache.py [MODEL]
"""

import copy
import sys
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import foveal

TEXT = (
    "The Eiffel Tower was built for the World's Fair of 1889 and was the tallest structure on "
    "Earth for 41 years. It stands beside the Seine, in the city of"
)
SHIFT = 1000


@torch.inference_mode()
def main(name: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer: Any = AutoTokenizer.from_pretrained(name)
    model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model.to(device)
    tokens = tokenizer(TEXT, return_tensors="pt").input_ids.to(device)
    prompt, last = tokens[:, :-1], tokens[:, -1:]
    positions = torch.arange(prompt.shape[1], device=device)[None]

    def prefill(shift: int) -> Any:
        return model(prompt, position_ids=positions + shift).past_key_values

    def next_logits(cache: Any) -> Any:
        position = positions[:, -1:] + SHIFT + 1
        return model(last, position_ids=position, past_key_values=copy.deepcopy(cache)).logits[0, 0]

    expected = next_logits(prefill(SHIFT))
    cache = prefill(0)
    unmoved = next_logits(cache)
    foveal.move_keys(
        [layer.keys for layer in cache.layers],
        positions,
        positions + SHIFT,
        foveal.Rope.from_config(model.config),
        layout="bhsd",
    )
    moved = next_logits(cache)

    print(f"{'cache':<24}{'next token':<14}largest logit error")
    for label, logits in (("prefilled there", expected), ("moved", moved), ("not moved", unmoved)):
        token = tokenizer.decode(logits.argmax())
        print(f"{label:<24}{token!r:<14}{(logits - expected).abs().max():.2g}")
    torch.testing.assert_close(moved, expected, rtol=0, atol=2e-3)


if __name__ == "__main__":
    main(*sys.argv[1:])
