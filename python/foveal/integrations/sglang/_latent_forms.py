"""Picks one of latent attention's two forms for a batch.

The absorbed form reads the cache as one KV head. For the other, SGLang expands the keys into heads.
"""

from typing import Any

from sglang.srt.environ import envs
from sglang.srt.model_executor.runner_utils.prefill_graph import is_in_prefill_graph_scope
from sglang.srt.models.deepseek_common import attention_backend_handler as forms
from sglang.srt.models.deepseek_common.utils import FORWARD_ABSORB_CORE_ATTENTION_BACKENDS
from sglang.srt.runtime_context import get_exec

from foveal.integrations._serving import MOST_ABSORBED_QUERIES
from foveal.integrations.sglang import NAME


def register_forms(is_sparse: bool) -> None:
    forms.AttentionBackendRegistry.register(NAME, _choose_form)
    # The model passes the rotary channels apart to the back ends on this list.
    if is_sparse:
        FORWARD_ABSORB_CORE_ATTENTION_BACKENDS.append(NAME)
    elif NAME in FORWARD_ABSORB_CORE_ATTENTION_BACKENDS:
        raise ValueError("foveal does not support a dense latent draft for a sparse model")


def _choose_form(attention: Any, batch: Any) -> Any:
    if getattr(attention, "use_dsa", False):
        return forms.handle_attention_dsa(attention, batch)
    expands = (
        batch.forward_mode.is_extend_without_speculative()
        and not (is_in_prefill_graph_scope() or forms.is_in_tc_piecewise_cuda_graph())
        # The two forms round differently.
        and not get_exec().deterministic.enable_deterministic_inference
        and _gains_by_expanding(attention, batch)
    )
    return forms.AttnForwardMethod.MHA_CHUNKED_KV if expands else forms.AttnForwardMethod.MLA


def _gains_by_expanding(attention: Any, batch: Any) -> bool:
    cached = sum(batch.extend_prefix_lens_cpu)
    if cached == 0:
        return True
    if attention.disable_chunked_prefix_cache:
        return False
    if envs.SGLANG_CHUNKED_PREFIX_CACHE_THRESHOLD.is_set():
        return bool(cached >= attention.chunked_prefix_cache_threshold)
    lengths = zip(batch.extend_seq_lens_cpu, batch.extend_prefix_lens_cpu, strict=True)
    scores = sum(new * (old + new // 2) for new, old in lengths)
    return bool(scores > MOST_ABSORBED_QUERIES * cached)
