"""Pipelines map texts to logits. They are the unit that is fitted, saved and loaded."""
