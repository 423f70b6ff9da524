"""`mxir.attention`: from its arguments to tile kernels, their launches and a reference."""
