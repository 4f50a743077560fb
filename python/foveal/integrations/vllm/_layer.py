"""One attention layer of a vLLM model: a launch to store its keys, and a launch to attend."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from vllm import envs
from vllm.config import get_current_vllm_config_or_none
from vllm.v1.attention.backend import AttentionImpl, AttentionType

import foveal
from foveal.integrations.vllm._rotation import fuse_rotation

FP8_CACHES = {
    "fp8": torch.float8_e4m3fn,
    "fp8_e4m3": torch.float8_e4m3fn,
    "fp8_e5m2": torch.float8_e5m2,
}


@dataclass
class Step:
    """One step of the batch. The arrays are vLLM's own, which it refills in place.

    The fields have the names of FlashAttention's, since vLLM reads and sets some by name.
    """

    query_start_loc: torch.Tensor
    seq_lens: torch.Tensor
    block_table: torch.Tensor
    slot_mapping: torch.Tensor
    num_actual_tokens: int
    max_query_len: int
    max_seq_len: int
    causal: bool
    common_prefix_len: int = 0


def store(
    key: torch.Tensor,
    value: torch.Tensor,
    pools: tuple[torch.Tensor, torch.Tensor],
    slots: torch.Tensor,
    options: dict[str, Any],
) -> None:
    """`foveal.append`, where either the tokens or the slots may be padded."""
    tokens, places = key.shape[0], slots.shape[0]
    if tokens > places:
        key, value = key[:places], value[:places]
        if "rope" in options:
            options = options | {name: options[name][:places] for name in ("q", "positions")}
    elif tokens < places:
        slots = slots[:tokens]
    foveal.append(key, value, *pools, slots, **options)


class FovealImpl(AttentionImpl):
    """Outside full CUDA graphs these methods run in every layer of every step.

    So they make as few views of tensors as they can. In particular, `query` and `output` keep their
    padding: rows of no sequence are not touched.
    """

    supports_dcp = False

    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int,
        alibi_slopes: list[float] | None,
        sliding_window: int | None,
        kv_cache_dtype: str,
        logits_soft_cap: float | None = None,
        attn_type: str = AttentionType.DECODER,
        kv_sharing_target_layer_name: str | None = None,
        sinks: torch.Tensor | None = None,
    ) -> None:
        # vLLM reads these.
        self.num_heads, self.num_kv_heads, self.head_size = num_heads, num_kv_heads, head_size
        self.scale, self.kv_cache_dtype = float(scale), kv_cache_dtype

        self._is_encoder = attn_type in (AttentionType.ENCODER, AttentionType.ENCODER_ONLY)
        self._appends = not self._is_encoder and kv_sharing_target_layer_name is None
        self._config = get_current_vllm_config_or_none()
        self.rope: foveal.Rope | None = None
        self._fp8 = FP8_CACHES.get(kv_cache_dtype)
        self._options: dict[str, Any] = {"scale": self.scale}
        if sliding_window is not None:
            # Causal attention closes the right side; without it, vLLM's windows reach both ways.
            self._options["window"] = (sliding_window - 1, sliding_window - 1)
        if logits_soft_cap:
            self._options["softcap"] = logits_soft_cap
        if alibi_slopes is not None:
            self._options["alibi"] = torch.as_tensor(alibi_slopes, dtype=torch.float32)
        if sinks is not None:
            self._options["sinks"] = sinks
        if envs.VLLM_BATCH_INVARIANT:
            self._options["batch_invariant"] = True
        # Layers of one kind need the same kernels.
        self.kind = (num_heads, num_kv_heads, head_size, attn_type, sliding_window, *self._options)

    def process_weights_after_loading(self, act_dtype: torch.dtype) -> None:
        if self._appends and self.rope is None:
            self.rope = fuse_rotation(self, self._config)

    def do_kv_cache_update(
        self,
        layer: Any,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        slot_mapping: torch.Tensor,
        **rotation: Any,
    ) -> None:
        """vLLM also calls this itself, for the context of some draft models."""
        store(key, value, self._pools(kv_cache), slot_mapping, self._scales(layer) | rotation)

    def forward(
        self,
        layer: Any,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        attn_metadata: Step | None,
        output: torch.Tensor,
        output_scale: torch.Tensor | None = None,
        output_block_scale: torch.Tensor | None = None,
        positions: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """With `positions`, the query and key are still to be rotated."""
        if output_scale is not None or output_block_scale is not None:
            raise NotImplementedError("FOVEAL does not quantise its output")
        if attn_metadata is None:  # vLLM is measuring memory, or capturing the layers around this.
            return output.zero_()
        if self._appends and key is not None:  # Cross attention has keys in its first step only.
            slots, turn = attn_metadata.slot_mapping, {}
            if positions is not None:
                turn = {"rope": self.rope, "positions": positions, "q": query}
            self.do_kv_cache_update(layer, key, value, kv_cache, slots, **turn)
        self.call(layer, query, key, value, kv_cache, attn_metadata)(out=output)
        return output

    def call(
        self,
        layer: Any,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        step: Step,
    ) -> partial[Any]:
        """The call that `forward` makes, and that start-up builds kernels for."""
        if self._is_encoder:
            keys = {"cu_seqlens_k": step.query_start_loc, "max_seqlen_k": step.max_query_len}
        else:
            key, value = self._pools(kv_cache)
            keys = {
                "causal": step.causal,
                "kv_lens": step.seq_lens,
                "page_table": step.block_table,
                "max_seqlen_k": step.max_seq_len,
                **self._scales(layer),
            }
            if step.common_prefix_len:
                keys["shared_prefix"] = step.common_prefix_len
        return partial(
            foveal.attention,
            query,
            key,
            value,
            cu_seqlens_q=step.query_start_loc,
            max_seqlen_q=step.max_query_len,
            **keys,
            **self._options,
        )

    def _scales(self, layer: Any) -> dict[str, Any]:
        return {"k_scale": layer._k_scale, "v_scale": layer._v_scale} if self._fp8 else {}

    def _pools(self, kv_cache: Any) -> tuple[torch.Tensor, torch.Tensor]:
        """K and V, out of [pages, kv_heads, page_size, 2 * head_size].

        They are kept on the cache's own tensor, and detached from it, so that they go when vLLM
        drops the cache.
        """
        pools: tuple[torch.Tensor, torch.Tensor] | None = getattr(kv_cache, "_foveal_pools", None)
        if pools is None:
            pages = kv_cache.detach().transpose(1, 2)
            if self._fp8:
                pages = pages.view(self._fp8)
            pools = kv_cache._foveal_pools = pages.split(self.head_size, dim=-1)
        return pools
