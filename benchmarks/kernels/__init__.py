"""Triton kernels of Liger-Kernel beside references in plain PyTorch, and mutants of those kernels."""
