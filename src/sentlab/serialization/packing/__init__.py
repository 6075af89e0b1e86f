"""Compress a saved model into a single file."""
