"""Compose a run's settings from the YAML files and the user's overrides, with Hydra."""
