"""vLLM's CPU platform, without the compiled operators that only its CPU wheel has."""

from contextlib import nullcontext
from unittest import mock

import torch
from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import DeviceCapability

H100 = DeviceCapability(9, 0)


class Platform(CpuPlatform):
    @classmethod
    def import_kernels(cls):
        torch.ops._C.init_cpu_memory_env = lambda nodes: None
        torch.ops._C.silu_and_mul = torch.ops._C.gelu_tanh_and_mul = None
        torch.cuda.get_device_capability = lambda device=None: H100  # The Triton kernels ask.

    @classmethod
    def check_and_update_config(cls, vllm_config):
        vllm_config.parallel_config.worker_cls = "vllm_cpu_worker.Worker"
        model = vllm_config.model_config
        cascades = not getattr(model, "disable_cascade_attn", True)
        compilation = vllm_config.compilation_config
        mode = compilation.mode
        # A CPU's latent attention has neither chunked prefill nor prefix caching.
        with mock.patch.object(type(model), "use_mla", False) if model else nullcontext():
            super().check_and_update_config(vllm_config)
        if mode == 3:  # Compiled in pieces, as on a GPU.
            compilation.mode, compilation.ir_enable_torch_wrap = mode, True
            compilation.compile_sizes, passes = [], compilation.pass_config
            # These passes need a GPU's operators.
            passes.fuse_norm_quant = passes.fuse_act_quant = False
            passes.fuse_rope_kvcache_cat_mla = False
        if cascades:
            model.disable_cascade_attn = False

    @classmethod
    def get_device_communicator_cls(cls):
        return super(CpuPlatform, cls).get_device_communicator_cls()

    @classmethod
    def get_attn_backend_cls(cls, selected_backend, attn_selector_config, num_heads=None):
        """Asks the back end what vLLM would ask it on an H100."""
        reasons = selected_backend.get_class().validate_configuration(
            device_capability=H100, **attn_selector_config._asdict()
        )
        if reasons:
            raise ValueError(f"{selected_backend.name} is not valid. Reason: {reasons}")
        return selected_backend.get_path()
