"""The `mx` dialect, its layouts, and the hardware tables that they derive from."""
