"""Runs a torch model's attention on foveal, with no change to the model."""

import torch

from foveal.integrations.torch import route_sdpa

device = "cuda" if torch.cuda.is_available() else "cpu"
model = torch.nn.TransformerEncoderLayer(256, nhead=4, batch_first=True, device=device).eval()
x = torch.randn(2, 100, 256, device=device)

with torch.inference_mode():
    expected = model(x)
    with route_sdpa():
        out = model(x)

torch.testing.assert_close(out, expected, rtol=1e-3, atol=1e-3)
print(f"largest difference from torch: {(out - expected).abs().max():.1e}")
