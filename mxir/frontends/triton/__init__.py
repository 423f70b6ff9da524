"""Triton's compiled kernels in the simulator."""
