"""Connect a featurizer's subwords to the model's word embeddings."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from ..features.base import Featurizer
from ..features.tokens import Tokens
from ..models.learner import Learner

if TYPE_CHECKING:
    from ..nn import WordEmbedding


def find_embeddings(model: Learner) -> list[WordEmbedding]:
    from ..nn import WordEmbedding  # imported late, since linear models never import PyTorch

    layers: Iterable[object] = getattr(model, "modules", list)()
    return [layer for layer in layers if isinstance(layer, WordEmbedding)]


def attach_subwords(featurizer: Featurizer, model: Learner) -> None:
    """Give each embedding of `model` a vector for each subword of `featurizer`, if it has any."""
    if isinstance(featurizer, Tokens) and featurizer.subwords:
        subword_ids = featurizer.count_vocabulary_subwords()
        for embedding in find_embeddings(model):
            embedding.add_subwords(len(featurizer.subwords), subword_ids)
