"""Solvers that fit weights without autograd."""
