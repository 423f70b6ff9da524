"""Grouped GEMMs, gated GEMMs and mixtures of experts, all made of GEMM's own kernels."""
