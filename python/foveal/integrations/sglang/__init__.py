"""foveal as an attention back end of SGLang: `sglang serve MODEL --attention-backend foveal`.

Every SGLang process calls `register` through an entry point, so this module imports little. The
back end itself is imported only where it is selected.
"""

from collections.abc import Callable
from typing import Any

__all__ = ["register"]

NAME = "foveal"


def register() -> None:
    """Adds foveal to SGLang's lists of back ends."""
    from sglang.srt.arg_groups import choices, model_hook
    from sglang.srt.layers.attention.attention_registry import register_attention_backend
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    register_attention_backend(NAME)(_start)
    choices.add_attention_backend_choices([NAME])
    choices.add_draft_attention_backend_choices([NAME])
    choices.add_chunked_prefix_cache_attention_backend(NAME)
    choices.add_deterministic_attention_backend_choices([NAME])
    choices.add_radix_supported_deterministic_attention_backend_choices([NAME])

    # Two lists have no call that adds a name: that for draft models, and that for sinks.
    factory = "sglang.srt.speculative.draft_utils.DraftBackendFactory._create_backend"
    HookRegistry.register(factory, _offer_for_drafts, HookType.AROUND)
    chosen = model_hook.attention_backends_of
    model_hook.attention_backends_of = lambda settings: tuple(
        "triton" if name == NAME else name for name in chosen(settings)
    )


def _start(runner: Any) -> Any:
    from foveal.integrations.sglang._support import is_sparse, refuse_unsupported

    refuse_unsupported(runner)
    if runner.use_mla_backend:
        from foveal.integrations.sglang._latent_forms import register_forms

        register_forms(is_sparse(runner))
    backend = _backend_for(runner)
    backend.build_kernels(runner)
    return backend


def _backend_for(runner: Any, **sparse_settings: Any) -> Any:
    from foveal.integrations.sglang._backend import FovealBackend
    from foveal.integrations.sglang._support import is_sparse

    if not is_sparse(runner):
        return FovealBackend(runner)
    from foveal.integrations.sglang._sparse import SparseBackend

    return SparseBackend(runner, **sparse_settings)


def _offer_for_drafts(
    create: Callable[..., Any],
    factory: Any,
    setting: str,
    offers: dict[str, Any],
    message: str,
    stamps_children: bool = False,
) -> Any:
    def offer() -> tuple[str, Any]:
        from foveal.integrations.sglang._backend import DraftSteps
        from foveal.integrations.sglang._support import is_sparse

        runner, tree = factory.draft_model_runner, (factory.topk, factory.speculative_num_steps)
        seeding = {"seed_dsa_topk_from_draft_extend": factory.seed_dsa_topk_from_draft_extend}
        if not stamps_children:
            return NAME, _backend_for(runner, **seeding)
        if not is_sparse(runner):
            return NAME, DraftSteps(runner, *tree)
        from foveal.integrations.sglang._sparse import SparseDraftSteps

        return NAME, SparseDraftSteps(runner, *tree, **seeding)

    return create(factory, setting, offers | {NAME: offer}, message, stamps_children)
