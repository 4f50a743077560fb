import torch
import vllm_cpu_latent
from vllm import _custom_ops
from vllm.compilation.passes.utility.fix_functionalization import FixFunctionalizationPass
from vllm.v1.worker.cpu_worker import CPUWorker


def round_to_e4m3(x, scale):
    return (x.float() / scale).clamp(-448, 448).to(torch.float8_e4m3fn), scale


class Worker(CPUWorker):
    def init_device(self):
        super().init_device()
        vllm_cpu_latent.install()
        _custom_ops.scaled_fp8_quant = round_to_e4m3
        FixFunctionalizationPass.__call__ = lambda *_: None  # It looks for the compiled operators.
        # It runs samplers that Triton cannot interpret, and no attention.
        self.model_runner.warming_up_model = lambda: None
        if not getattr(self.model_config, "disable_cascade_attn", True):
            self.model_runner.cascade_attn_enabled, self.model_runner.num_sms = True, 132
