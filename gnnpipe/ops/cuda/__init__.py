"""Kernels for NVIDIA GPUs. Triton comes with torch's CUDA builds only, so it is imported on use."""
