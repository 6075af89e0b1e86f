"""A minimal plugin-style model for tests to subclass."""

import torch
from pydantic import ConfigDict
from torch import nn

from sentlab.models.base import MODELS, Model

EMBEDDING_DIM = 16


class MinimalModel(Model):
    class Settings(Model.Settings):
        model_config = ConfigDict(extra="ignore")  # reuses another model's YAML file

    takes = frozenset({"sequences"})

    def __init__(self, settings, inputs, classes):
        super().__init__(settings, inputs, classes)
        self.embedding = nn.Embedding(inputs, EMBEDDING_DIM, padding_idx=0)
        self.output = nn.Linear(EMBEDDING_DIM, classes)
        self.build(inputs, classes)

    def build(self, inputs, classes):
        pass

    def encode(self, vectors, mask):
        return vectors

    def pool(self, batch):
        ids, lengths = batch.padded()
        mask = (torch.arange(ids.shape[1]) < lengths[:, None])[:, :, None]
        states = self.encode(self.embedding(ids) * mask, mask)
        return (states * mask).sum(1) / lengths.clamp(min=1)[:, None]

    def forward(self, batch):
        return self.output(self.pool(batch))


def register_test_model(model, monkeypatch):
    """Register `model` for one test, and return the overrides that select it."""
    monkeypatch.setitem(MODELS._classes, "plain", model)
    return ["model=simplified_cnn", "model.name=plain", "trainer.lr=0.03", "threads=1"]
