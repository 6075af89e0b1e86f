"""Convert texts to flat arrays of token ids."""
