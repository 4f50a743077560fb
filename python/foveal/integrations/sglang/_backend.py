"""The attention layers of an SGLang model: a launch to store their keys, and a launch to attend."""

import logging
from functools import partial
from typing import Any

import torch
from sglang.srt.layers.attention.base_attn_backend import AttentionBackend, SharedReadEnds
from sglang.srt.layers.radix_attention import AttentionType
from sglang.srt.mem_cache.layout.paged_view import paged_kv_view
from sglang.srt.model_executor.forward_batch_info import build_inner_fb_view
from sglang.srt.model_executor.forward_mode import ForwardMode
from sglang.srt.runtime_context import get_exec

import foveal
from foveal.integrations._serving import build_kernels, expanded_examples
from foveal.integrations.sglang._steps import Draft, Steps
from foveal.integrations.sglang._support import layers_of, verifies_trees

_BIDIRECTIONAL = (AttentionType.ENCODER_ONLY, AttentionType.DECODER_BIDIRECTIONAL)
# A latent model's prefill graph holds the absorbed form. Its extra arithmetic grows with the
# context, and soon outweighs the launches that the graph saves.
_LONGEST_GRAPHED_CONTEXT = 512


class FovealBackend(AttentionBackend):
    requires_eager_metadata = True  # The host's lengths bound how much of a table is gathered.

    def __init__(self, runner: Any, draft: Draft | None = None) -> None:
        super().__init__()
        # SGLang reads these.
        self.token_to_kv_pool = runner.token_to_kv_pool
        self.req_to_token_pool = runner.req_to_token_pool
        self.runner_ids = runner.runner_ids
        if runner.use_mla_backend:
            self.prefill_cuda_graph_default_max_seq_len = _LONGEST_GRAPHED_CONTEXT

        self._is_latent = runner.use_mla_backend
        # A latent model has a second layer beside each, for keys that it has expanded into heads.
        self._expanded = {getattr(one, "attn_mha", None) for _, one in layers_of(runner.model)}
        self._page_size = runner.page_size
        self._steps = Steps(runner, draft)
        self._batch_invariant = get_exec().deterministic.enable_deterministic_inference
        self._pages: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def build_kernels(self, runner: Any) -> None:
        """For a small call of each form, in each kind of layer."""
        empty = partial(torch.empty, device=self.req_to_token_pool.req_to_token.device)
        indices = partial(empty, dtype=torch.int32)
        step: dict[str, Any] = {"cu_seqlens_q": indices(3), "max_seqlen_q": 2}
        step |= {"kv_lens": indices(2), "page_table": indices(2, 2), "window_table": indices(2, 2)}
        steps = [step]
        if verifies_trees() and not runner.is_draft_worker:
            steps.append(step | {"draft_mask": empty(4, 2, dtype=torch.bool)})
        kinds, calls = {}, []
        for layer, parent in layers_of(runner.model):
            q = empty(4, layer.tp_q_head_num, layer.qk_head_dim, dtype=runner.dtype)
            sinks = getattr(parent, "sinks", None)  # Models pass them with each call.
            kind = (q.shape, layer.tp_k_head_num, layer.v_head_dim, layer.sliding_window_size)
            kinds[kind, layer.logit_cap, layer.attn_type, sinks is None] = (q, layer, sinks)
        for q, layer, sinks in kinds.values():
            if layer in self._expanded:
                sizes = (layer.tp_q_head_num, layer.qk_head_dim, layer.v_head_dim)
                calls += expanded_examples(q, *sizes, **self._scoring(layer, sinks))
            else:
                calls += [self._call(q, layer, sinks, step) for step in steps]
        build_kernels(calls, logging.getLogger(__name__))

    def init_forward_metadata(self, forward_batch: Any) -> None:
        self.forward_metadata = self._steps.describe(forward_batch)

    def init_forward_metadata_out_graph(self, forward_batch: Any, in_capture: bool = False) -> None:
        self.forward_metadata = self._steps.describe_for_graph(forward_batch, in_capture)

    def init_cuda_graph_state(self, max_bs: int, max_num_tokens: int) -> None:
        """A graph's arrays are made when it is captured."""

    def get_cuda_graph_seq_len_fill_value(self) -> int:
        return 1

    def shared_read_ends(self, fm: Any) -> Any:
        # Each windowed layer reads the scheduler's map of slots.
        late = self._steps.has_window_pool
        return SharedReadEnds.UNKNOWN if late else super().shared_read_ends(fm)

    def forward_extend(
        self,
        q: torch.Tensor,
        k: torch.Tensor | None,
        v: torch.Tensor | None,
        layer: Any,
        forward_batch: Any,
        save_kv_cache: bool = True,
        sinks: torch.Tensor | None = None,
    ) -> Any:
        q = q.reshape(-1, layer.tp_q_head_num, layer.qk_head_dim)
        if layer in self._expanded:  # The model has stored the latents itself.
            return self._attend_expanded(q, k, v, forward_batch, self._scoring(layer, sinks))
        call = self._call(q, layer, sinks, self.forward_metadata)
        if save_kv_cache and k is not None:
            slots = forward_batch.out_cache_loc
            if not self.kv_layers.layer(layer.layer_id).owner:
                slots = self._steps.in_window_pool(slots)
            _, k_pool, v_pool = call.args
            if self._is_latent:  # The values are a part of the keys.
                v = v_pool = None
            foveal.append(k, v, k_pool, v_pool, slots, **self._scales(layer, k_pool))
        shape = (len(q), layer.tp_q_head_num, layer.v_head_dim)
        out = getattr(forward_batch, "_attn_output", None)  # Between the pieces of a graph.
        out = q.new_empty(shape, dtype=layer.out_dtype) if out is None else out.view(shape)
        call(out=out)
        return out.flatten(1)

    forward_decode = forward_extend

    def _attend_expanded(
        self, q: torch.Tensor, k: Any, v: Any, batch: Any, options: dict[str, Any]
    ) -> Any:
        """Over the new keys, or over one chunk of the cached ones. SGLang merges the results."""
        step = self.forward_metadata
        starts, longest = step["cu_seqlens_q"], step["max_seqlen_q"]
        options |= {"cu_seqlens_q": starts, "max_seqlen_q": longest}
        if batch.attn_attend_prefix_cache:
            starts = batch.prefix_chunk_cu_seq_lens[batch.prefix_chunk_idx]
            longest = batch.prefix_chunk_max_seq_lens[batch.prefix_chunk_idx]
            options["causal"] = False
        options |= {"cu_seqlens_k": starts, "max_seqlen_k": longest}
        if not batch.mha_return_lse:
            return foveal.attention(q, k, v, **options)
        out, lse = foveal.attention(q, k, v, return_lse=True, **options)
        return out, lse.t().contiguous()

    def _call(
        self, q: torch.Tensor, layer: Any, sinks: torch.Tensor | None, step: dict[str, Any]
    ) -> partial[Any]:
        cache = self.kv_layers.read(layer.layer_id)  # Waits, if the layer is still being loaded.
        k, v = cache.kv()
        if (address := k.data_ptr()) not in self._pages:
            self._pages[address] = (
                paged_kv_view(k, self._page_size, layer.tp_k_head_num, layer.qk_head_dim),
                paged_kv_view(v, self._page_size, layer.tp_v_head_num, layer.v_head_dim),
            )
        options = step | self._scales(layer, k) | self._scoring(layer, sinks)
        window_table = options.pop("window_table", None)
        if not cache.owner:
            options["page_table"] = window_table
        if layer.sliding_window_size >= 0:  # Causal attention closes the right side.
            options["window"] = (layer.sliding_window_size, layer.sliding_window_size)
        return partial(foveal.attention, q, *self._pages[address], **options)

    def _scoring(self, layer: Any, sinks: torch.Tensor | None) -> dict[str, Any]:
        return {
            "scale": layer.scaling,
            "causal": layer.attn_type not in _BIDIRECTIONAL,
            "softcap": layer.logit_cap or None,
            "sinks": sinks,
            "batch_invariant": self._batch_invariant,
        }

    def _scales(self, layer: Any, pool: torch.Tensor) -> dict[str, Any]:
        # A latent model writes and reads its cache too, with no scale.
        if pool.itemsize > 1 or self._is_latent:
            return {}
        return {"k_scale": layer.k_scale, "v_scale": layer.v_scale}


class DraftSteps:
    """A back end for each pass of a draft model but the last, whose tokens are only verified."""

    needs_cpu_seq_lens = True

    def __init__(self, runner: Any, branches: int, steps: int) -> None:
        self.runner_ids = runner.runner_ids
        self.forward_metadata = None
        self.attn_backends = self.attn_backend_list = [
            FovealBackend(runner, Draft(step, steps, branches)) for step in range(steps - 1)
        ]

    def init_forward_metadata(self, forward_batch: Any) -> None:
        for backend in self.attn_backends:
            backend.init_forward_metadata(forward_batch)

    def init_forward_metadata_out_graph(self, forward_batch: Any, in_capture: bool = False) -> None:
        size = forward_batch.batch_size
        batch = build_inner_fb_view(forward_batch, bs=size, forward_mode=ForwardMode.DECODE)
        for backend in self.attn_backends:
            backend.init_forward_metadata_out_graph(batch, in_capture)

    def init_forward_metadata_in_graph(self, forward_batch: Any) -> None:
        """All is done before the replay."""

    def init_cuda_graph_state(self, max_bs: int, max_num_tokens: int) -> None:
        """A graph's arrays are made when it is captured."""
