"""Writes GPTQ and AWQ checkpoints from the formats' definitions."""

import json

import torch
from safetensors.torch import save_file


def words(fields, bits, order=None):
    """Packs the last axis, the first field lowest."""
    fields = fields.unflatten(-1, (-1, 32 // bits))
    fields = fields if order is None else fields[..., order]
    return (fields << torch.arange(0, 32, bits)).sum(-1).int().contiguous()


def save_quantised(model, folder, settings):
    """Gives the model's layers the true values of random codes, and saves those."""
    bits, size = settings["bits"], settings["group_size"]
    state = model.state_dict()
    for name, layer in model.model.named_modules(prefix="model"):
        if not isinstance(layer, torch.nn.Linear):
            continue
        k, n = layer.in_features, layer.out_features
        alike = torch.Generator().manual_seed(k)  # Layers with one input have one order.
        rows = torch.randperm(k, generator=alike) if settings.get("desc_act") else torch.arange(k)
        groups = rows // (size if size > 0 else k)
        shape = (int(groups.max()) + 1, n)
        codes, scales = torch.randint(2**bits, (k, n)), (torch.rand(shape) / 2 ** (bits + 2)).half()
        zeros = (
            torch.full(shape, 2 ** (bits - 1))
            if settings.get("sym")
            else torch.randint(1, 2**bits, shape)
        )
        layer.weight.copy_(((codes - zeros[groups]) * scales[groups].float()).T)
        if layer.bias is not None:
            layer.bias.normal_()
        if settings["quant_method"] == "awq":
            order = [0, 2, 4, 6, 1, 3, 5, 7]
            stored = {"qweight": words(codes, 4, order), "qzeros": words(zeros, 4, order)}
        else:
            less = settings.get("checkpoint_format") != "gptq_v2"
            stored = {"qweight": words(codes.T, bits).T.contiguous(), "g_idx": groups.int()}
            stored["qzeros"] = words(zeros - int(less), bits)
        del state[f"{name}.weight"]
        state |= {f"{name}.{key}": value for key, value in (stored | {"scales": scales}).items()}
    save_checkpoint(model, state, folder, settings)


def save_checkpoint(model, state, folder, settings):
    save_file(state, folder / "model.safetensors", {"format": "pt"})
    config = model.config.to_dict() | {"quantization_config": settings}
    (folder / "config.json").write_text(json.dumps(config))


def gptq(bits, group_size, **others):
    return {"quant_method": "gptq", "bits": bits, "group_size": group_size, **others}
