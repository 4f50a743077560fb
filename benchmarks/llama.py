"""Times a Llama-3-8B-shaped transformers model of random weights, with "sdpa" and with "foveal".

Needs an NVIDIA GPU with 40 GB. Run: python benchmarks/llama.py [TOKENS]
"""

import itertools
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from transformers import AttentionInterface, DynamicCache, LlamaConfig, LlamaForCausalLM
from transformers.masking_utils import create_causal_mask

from foveal.integrations.transformers import BeamCache

LLAMA_8B = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
    "eos_token_id": None,
}
BEAMS = 4
STEPS = 9
ROUNDS = 3
PAUSE_CYCLES = 40_000_000  # 20 ms: long enough for the host to queue a step's attention.


class Entrant(NamedTuple):
    name: str
    attention: str
    cache: Callable[[], Any]


ENTRANTS = (
    Entrant("sdpa", "sdpa", DynamicCache),
    Entrant("foveal", "foveal", DynamicCache),
    Entrant("foveal+BeamCache", "foveal", BeamCache),
)


def now() -> float:
    """In milliseconds, once the GPU is idle."""
    torch.cuda.synchronize()
    return 1e3 * time.perf_counter()


class Benchmark:
    """Each measurement returns milliseconds."""

    @torch.inference_mode()
    def __init__(self, tokens: int) -> None:
        torch.manual_seed(0)
        with torch.device("cuda"):
            self.model: Any = LlamaForCausalLM._from_config(
                LlamaConfig(**LLAMA_8B), dtype=torch.bfloat16
            ).eval()
            self.prompt = torch.randint(LLAMA_8B["vocab_size"], (1, tokens))
        self.past = self.model(self.prompt[:, :-1], logits_to_keep=1).past_key_values
        self.measurements = {
            "prefill": self.prefill,
            "decode step": lambda entrant: self.generation_step(entrant, 1),
            f"{BEAMS}-beam step": lambda entrant: self.generation_step(entrant, BEAMS),
            "its attention and cache, GPU time": self.beam_attention,
        }
        # Both libraries prepare kernels when they first meet a length, so all are met here.
        for measure in self.measurements.values():
            self.round(measure)

    def filled_cache(self, entrant: Entrant, rows: int) -> Any:
        cache = entrant.cache()
        for index, layer in enumerate(self.past.layers):
            cache.update(*(x.expand(rows, -1, -1, -1) for x in (layer.keys, layer.values)), index)
        return cache

    def prefill(self, entrant: Entrant) -> list[float]:
        begin = now()
        self.model(self.prompt, past_key_values=entrant.cache(), logits_to_keep=1)
        return [now() - begin]

    def generation_step(self, entrant: Entrant, beams: int) -> list[float]:
        """From one step's logits to the next's, in `generate`."""
        times = []

        def note_time(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            times.append(now())
            return scores

        self.model.generate(
            self.prompt,
            attention_mask=torch.ones_like(self.prompt),
            past_key_values=self.filled_cache(entrant, beams),
            num_beams=beams,
            max_new_tokens=STEPS + 1,
            logits_processor=[note_time],
        )
        return [end - begin for begin, end in itertools.pairwise(times)]

    def beam_attention(self, entrant: Entrant) -> list[float]:
        """A step without the rest of the model: each layer's append and attention; the reorder."""
        config, cache = self.model.config, self.filled_cache(entrant, BEAMS)
        attend = AttentionInterface()[entrant.attention]
        q, k, v = (
            torch.randn(BEAMS, heads, 1, config.head_dim, dtype=torch.bfloat16, device="cuda")
            for heads in (config.num_attention_heads, *[config.num_key_value_heads] * 2)
        )
        parents = torch.randint(BEAMS, (BEAMS,), device="cuda")
        cache.reorder_cache(torch.zeros_like(parents))  # As after a search's first step.
        times = []
        for _ in range(3):
            mask = create_causal_mask(config, q[:, 0], None, cache)
            begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            torch.cuda._sleep(PAUSE_CYCLES)
            begin.record()
            for index, layer in enumerate(self.model.model.layers):
                attend(layer.self_attn, q, *cache.update(k, v, index), mask)
            cache.reorder_cache(parents)
            end.record()
            end.synchronize()
            times.append(begin.elapsed_time(end))
        return times

    def round(self, measure: Callable[[Entrant], list[float]]) -> list[list[float]]:
        times = []
        for entrant in ENTRANTS:
            self.model.config._attn_implementation = entrant.attention
            times.append(measure(entrant))
        return times

    @torch.inference_mode()
    def report(self) -> None:
        print(f"{torch.cuda.get_device_name()}, {self.prompt.shape[1]} tokens, median ms")
        print(" " * 34, *(f"{entrant.name:>17}" for entrant in ENTRANTS))
        for name, measure in self.measurements.items():
            by_entrant = zip(*(self.round(measure) for _ in range(ROUNDS)), strict=True)
            medians = (statistics.median(itertools.chain(*rounds)) for rounds in by_entrant)
            print(f"{name:<34}", *(f"{median:17.2f}" for median in medians), flush=True)


if __name__ == "__main__":
    Benchmark(int(sys.argv[1]) if len(sys.argv) > 1 else 8192).report()
