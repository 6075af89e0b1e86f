"""Word vectors for a vocabulary."""
