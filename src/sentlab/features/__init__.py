"""Featurizers, which are fitted on training texts and transform texts into model inputs."""
