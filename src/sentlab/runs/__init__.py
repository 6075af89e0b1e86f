"""Execute a run, and read run directories."""
