"""Generate text from a quantised checkpoint, with every matmul and attention on mxir's kernels.

    python examples/generate.py SmolLM2-135M-Instruct-Q4_K_M.gguf "Once upon a time" [TOKENS]

The checkpoint is a GGUF file, a model's folder or its name on the Hugging Face Hub. It needs
`pip install '.[transformers]'`. It uses a GPU if PyTorch has one, and else the simulator.
"""

import sys
from pathlib import Path

import torch
from transformers import AutoTokenizer

import mxir.torch
import mxir.transformers


def generate(checkpoint, prompt, tokens=20):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = mxir.transformers.from_pretrained(
        checkpoint, attn_implementation="mxir", device_map=device
    )
    if model.dtype == torch.float32:  # attention takes 16 bits
        model.bfloat16()
    mxir.torch.replace_linears(model)  # those that the checkpoint leaves dense, such as the head

    if (path := Path(checkpoint)).suffix == ".gguf":
        tokenizer = AutoTokenizer.from_pretrained(path.parent, gguf_file=path.name)
    else:
        tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    inputs = tokenizer(prompt, return_tensors="pt").to(device)
    return tokenizer.decode(
        model.generate(**inputs, max_new_tokens=int(tokens), do_sample=False)[0]
    )


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    print(generate(*sys.argv[1:]))
