"""Run directories: locking, writing and reading."""
