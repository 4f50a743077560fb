"""`--quantization foveal`: vLLM's hook for a model's linear layers. No weight is changed."""

from typing import Any

import torch
from vllm import envs
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.quantization.base_config import QuantizationConfig

from foveal.integrations.vllm._norms import prefer_norms

NAME = "foveal"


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
    def from_config(cls, config: dict[str, Any]) -> "FovealLinears":
        return cls()

    def get_quant_method(self, layer: torch.nn.Module, prefix: str) -> Any:
        from foveal.integrations.vllm._linear import method_for

        if envs.VLLM_BATCH_INVARIANT:
            raise ValueError("foveal's linear layers are not batch invariant; drop --quantization")
        if method := method_for(layer):
            prefer_norms(get_current_vllm_config())
        return method
