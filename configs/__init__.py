"""Hydra configs, installed as `sentlab.configs`."""
