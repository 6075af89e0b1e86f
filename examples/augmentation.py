"""Augment each batch by swapping neighbouring words, for models that read word ids.

sentlab train --plugin examples/augmentation.py 'trainer.method={name:word_swap,probability:0.1}'
"""

from dataclasses import replace

import torch

from sentlab.training import METHODS, TrainingStep


@METHODS.register("word_swap")
class WordSwap(TrainingStep):
    def __init__(self, probability: float = 0.1) -> None:
        self.probability = probability

    def training_step(self, batch, labels):
        text_ids = batch.segment_ids()
        indices = torch.arange(len(text_ids), device=text_ids.device)
        # A selected word sorts after its successor, but never into the next text.
        is_selected = torch.rand(indices.shape, device=indices.device) < self.probability
        keys = 2 * (indices + text_ids) + 3 * is_selected
        augmented = replace(batch, ids=batch.ids[keys.argsort()])
        return super().training_step(augmented, labels)
