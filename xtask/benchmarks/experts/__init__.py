"""Routed collectives beside FlashInfer's one-sided all-to-all, and the kernels of low precision."""
