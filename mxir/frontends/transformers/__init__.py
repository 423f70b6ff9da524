"""Loading checkpoints into the models of transformers."""
