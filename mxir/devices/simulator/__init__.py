"""The simulator: the lowered kernel, compiled for the host and run lane by lane."""
