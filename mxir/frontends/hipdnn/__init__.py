"""hipDNN graphs: reading their JSON, and finding the one matmul that they state."""
