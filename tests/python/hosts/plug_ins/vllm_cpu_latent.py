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


def gather_scaled(src_cache, dst, block_table, workspace_starts, batch_size, seq_starts):
    size = src_cache.shape[1]
    for request in range(batch_size):
        begin, end = workspace_starts[request : request + 2].tolist()
        places = torch.arange(end - begin) + seq_starts[request]
        rows = src_cache[block_table[request, places // size], places % size]
        codes, scales, rotary = rows.split([512, 16, 128], -1)
        blocks = codes.view(torch.float8_e4m3fn).float().unflatten(1, (4, 128))
        dst[begin:end, :512] = (blocks * scales.view(torch.float32)[..., None]).flatten(1)
        dst[begin:end, 512:] = rotary.view(torch.bfloat16)


def store(latents, rotary, cache, slots, kv_cache_dtype, **settings):
    size, parts = cache.shape[1], [latents, rotary]
    if kv_cache_dtype == "fp8_ds_mla":
        blocks = latents.float().unflatten(1, (4, 128))
        scales = blocks.abs().amax(-1).clamp(min=1e-30) / 448
        codes = (blocks / scales[..., None]).to(torch.float8_e4m3fn).flatten(1)
        parts = [one.view(torch.uint8) for one in (codes, scales, rotary)]
    rows, slots = torch.cat(parts, -1)[: len(slots)][slots >= 0], slots[slots >= 0]
    cache[slots // size, slots % size] = rows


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
    _custom_ops.cp_gather_and_upconvert_fp8_kv_cache = gather_scaled
