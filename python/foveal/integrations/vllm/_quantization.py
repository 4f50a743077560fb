"""`--quantization foveal`: vLLM's hook for a model's linear layers. No weight changes its value."""

from typing import Any

import torch
from vllm import envs
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.quantization.base_config import QuantizationConfig

from foveal.integrations.vllm._norms import prefer_norms

NAME = "foveal"


def refuse_invariance() -> None:
    if envs.VLLM_BATCH_INVARIANT:
        raise ValueError("foveal's linear layers are not batch invariant; drop --quantization")


class FovealLinears(QuantizationConfig):
    def get_name(self) -> str:
        return NAME

    def get_supported_act_dtypes(self) -> list[torch.dtype]:
        return [torch.float16, torch.bfloat16, torch.float32]

    @classmethod
    def get_min_capability(cls) -> int:
        return 80

    @staticmethod
    def get_config_filenames() -> list[str]:
        return []

    @classmethod
    def override_quantization_method(
        cls, hf_quant_cfg: dict[str, Any], user_quant: str | None, hf_config: Any = None
    ) -> str | None:
        """vLLM asks for each quantised checkpoint."""
        return NAME if user_quant == NAME else None

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> QuantizationConfig:
        from foveal.integrations.vllm._checkpoints import config_of

        return config_of(config)

    def get_quant_method(self, layer: torch.nn.Module, prefix: str) -> Any:
        from foveal.integrations.vllm._linear import method_for

        refuse_invariance()
        if method := method_for(layer):
            prefer_norms(get_current_vllm_config())
        return method
