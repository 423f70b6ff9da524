"""Attention's schedule and its defaults. Its kernels are written with the builder, in ops/."""
