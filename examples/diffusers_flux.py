"""Runs one step of a small Flux transformer, with random weights, on foveal."""

import torch
from diffusers import FluxTransformer2DModel

import foveal.integrations.diffusers  # noqa: F401  (It registers the name.)

with torch.device("cuda" if torch.cuda.is_available() else "cpu"), torch.inference_mode():
    model = FluxTransformer2DModel(num_layers=1, num_single_layers=1, num_attention_heads=2).eval()
    inputs = {
        "hidden_states": torch.randn(1, 256, 64),
        "encoder_hidden_states": torch.randn(1, 32, 4096),
        "pooled_projections": torch.randn(1, 768),
        "timestep": torch.tensor([0.5]),
        "img_ids": torch.rand(256, 3) * 16,
        "txt_ids": torch.zeros(32, 3),
    }
    expected = model(**inputs).sample
    model.set_attention_backend("foveal")
    out = model(**inputs).sample

torch.testing.assert_close(out, expected, rtol=1e-3, atol=1e-3)
print(f"largest difference from the native back end: {(out - expected).abs().max():.1e}")
