"""Fused attention and matrix products for inference."""
