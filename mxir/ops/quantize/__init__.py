"""`mxir.quantize`, with the kernel that quantises activations on a GPU."""
