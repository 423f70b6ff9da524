"""The commands `mxir` and `mxir-opt`: arguments and printing only."""
