"""Readers of checkpoints: their files, their configuration, and each library's layout."""
