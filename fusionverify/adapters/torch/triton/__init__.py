"""Triton kernels without a GPU. A launch is run from Triton's own IR by PyTorch's operators, all programs at once.

So whatever records, widens or shakes those operators does the same to a kernel. Only `launches` imports Triton.
"""
