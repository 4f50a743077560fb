"""Prefill, then a decode step into a paged cache, with FlashAttention-2's functions."""

import torch

from foveal.integrations.flash_attn import flash_attn_func, flash_attn_with_kvcache

with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
    q = torch.randn(2, 41, 8, 64, dtype=torch.bfloat16)
    k, v = torch.randn(2, 2, 41, 2, 64, dtype=torch.bfloat16)
    k_pages, v_pages = torch.empty(2, 6, 16, 2, 64, dtype=torch.bfloat16)
    block_table = torch.tensor([[4, 0, 2], [1, 5, 3]], dtype=torch.int32)

for step in (slice(0, 40), slice(40, 41)):
    out = flash_attn_with_kvcache(
        q[:, step],
        k_pages,
        v_pages,
        k[:, step],
        v[:, step],
        cache_seqlens=step.start,
        block_table=block_table,
        causal=True,
    )

expected = flash_attn_func(q, k, v, causal=True)[:, -1:]
torch.testing.assert_close(out, expected, rtol=0, atol=2e-2)
print(f"largest difference from one call on all tokens: {(out - expected).abs().max():.1e}")
