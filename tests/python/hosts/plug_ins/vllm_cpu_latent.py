"""Makes vLLM's latent layers take a GPU's path, with stand-ins for its compiled operators."""

import types
from unittest import mock

import torch
from vllm import _custom_ops
from vllm.model_executor.layers.attention import mla_attention as mla
from vllm_cpu_platform import H100

PLATFORM = mock.Mock(wraps=mla.current_platform, is_cpu=lambda: False)
PLATFORM.get_device_capability = lambda: H100


def choose_prefill(config, choose=mla.get_mla_prefill_backend):
    with mock.patch("vllm.platforms.current_platform", PLATFORM):
        return choose(config)


def gather(src_cache, dst, block_table, cu_seq_lens, token_to_seq, num_tokens, **settings):
    rows = token_to_seq[:num_tokens]
    places = torch.arange(num_tokens) - cu_seq_lens[rows] + settings["seq_starts"][rows]
    size = src_cache.shape[1]
    found = src_cache[block_table[rows, places // size], places % size].float()
    dst[:num_tokens] = found if settings["kv_cache_dtype"] == "auto" else found * settings["scale"]


def store(latents, rotary, cache, slots, **settings):
    size = cache.shape[1]
    cache[slots // size, slots % size] = torch.cat([latents, rotary], -1)


class TorchWithoutPinning(types.ModuleType):
    def __getattr__(self, name):
        found = getattr(torch, name)
        if name not in ("empty", "zeros"):
            return found
        return lambda *sizes, pin_memory=False, **settings: found(*sizes, **settings)


def install():
    mla.current_platform, mla.get_mla_prefill_backend = PLATFORM, choose_prefill
    mla.torch = TorchWithoutPinning("torch")
    _custom_ops.gather_and_maybe_dequant_cache, _custom_ops.concat_and_cache_mla = gather, store
