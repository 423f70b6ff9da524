"""From upstream's `linalg` to the graph level."""
