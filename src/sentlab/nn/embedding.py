"""The word embedding, which is the first layer of sequence models."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import SentlabError
from ..features.batches import Sequences, SparseRows
from ..features.subword_batch import collect_subword_ids
from ..features.vectors.sources import Dimensions, VectorSettings
from ..settings import PositiveFloat, Section, UnitFraction
from ..text.vocabulary import UNKNOWN_ID
from .collation import CollatedSequences, SubwordInputs, collate_sparse_rows
from .dispatch import gather_embeddings
from .padding import TracedSequences, pad
from .sparse_matmul import rows_times


class EmbeddingSettings(Section):
    """The settings of `WordEmbedding`, to be inherited by a model's `Settings`.

    Parameters
    ----------
    embedding_dim : int
        The size of each word vector, from 1 to 2048.
    vectors : VectorSettings
        The source and scale of the initial vectors, and the subword training options. In YAML,
        `${vectors}` selects the run's `vectors` section.
    freeze_vectors : bool
        Whether the vectors are excluded from training.
    vector_lr_scale : float
        The vectors' learning rate, as a multiple of `trainer.lr`.
    word_dropout : float
        The probability that training replaces a token by the unknown word.
    """

    embedding_dim: Dimensions
    vectors: VectorSettings
    freeze_vectors: bool
    vector_lr_scale: PositiveFloat
    word_dropout: UnitFraction


@dataclass(frozen=True)
class Embedded:
    """The output of `WordEmbedding`: token `t` has the vector `table[tokens.ids[t]]`.

    The vectors are not gathered, so that the next layer can process each unique word once.

    Parameters
    ----------
    table : Tensor of shape (words, dim)
        The vectors of the vocabulary or, with subwords, of the batch's unique words.
    tokens : Sequences
        The batch, whose `ids`, (tokens,), are row indices of `table`.
    """

    table: Tensor  # (words, dim)
    tokens: Sequences

    def vectors(self) -> Tensor:
        """Gather each token's vector.

        Returns
        -------
        Tensor of shape (tokens, dim)
        """
        return gather_embeddings(self.tokens.ids, self.table)

    def padded(self) -> tuple[Tensor, Tensor]:
        """Gather each token's vector, and right-pad the texts with zeros.

        Returns
        -------
        vectors : Tensor of shape (texts, positions, dim)
        lengths : Tensor of shape (texts,)
        """
        return pad(self.vectors(), self.tokens), self.tokens.offsets.diff()


class WordEmbedding(nn.Module):
    """A word embedding, which is initialized from `settings.vectors` before training.

    Parameters
    ----------
    n_words : int
        The vocabulary size, including the unknown word at id 0. Pass the model's `inputs`.
    settings : EmbeddingSettings
        The vector size, initialization, learning rate scale and word dropout.

    Attributes
    ----------
    weight : Parameter of shape (n_words, embedding_dim)
        The word vectors, excluding subwords. `known_vectors()` includes them.
    subword_weight : Parameter of shape (subwords, embedding_dim)
        The subword vectors. It exists only if the featurizer has subwords.
    """

    def __init__(self, n_words: int, settings: EmbeddingSettings) -> None:
        super().__init__()
        self.settings = settings
        self.word_dropout = settings.word_dropout
        vectors = torch.randn(n_words, settings.embedding_dim) * settings.vectors.init_std
        vectors[UNKNOWN_ID] = 0
        self.weight = nn.Parameter(vectors, requires_grad=not settings.freeze_vectors)
        self.subword_counts: SparseRows | None = None  # the subwords of each word id

    def add_subwords(self, n_subwords: int, subword_counts: SparseRows) -> None:
        """Create `subword_weight`, with `n_subwords` rows.

        Each word's vector then includes the weighted sum of its subword vectors, divided by the
        square root of their count. Row `i` of `subword_counts` holds the subwords of word id `i`.
        """
        self.subword_counts = subword_counts
        # Subword ids are frequency ranks, so by Zipf's law this approximates a squared IDF.
        self._subword_idf = (np.log(np.arange(n_subwords, dtype=np.float32) + 2) / 9) ** 2
        is_trainable = self.weight.requires_grad
        vectors = self.weight.new_zeros(n_subwords, self.settings.embedding_dim)
        if is_trainable:
            nn.init.normal_(vectors, std=self.settings.vectors.subword_init_std)
            nn.init.zeros_(self.weight)  # random values would dominate the subword vectors
        self.subword_weight = nn.Parameter(vectors, requires_grad=is_trainable)

    def get_lr_scales(self) -> dict[nn.Parameter, float]:
        """Return each parameter's learning rate multiplier."""
        scales = dict.fromkeys(self.parameters(), self.settings.vector_lr_scale)
        if self.subword_counts is not None:
            scales[self.subword_weight] *= self.settings.vectors.subword_lr_scale
        return scales

    def forward(self, batch: Sequences) -> Embedded:
        """Embed the tokens of `batch`, applying word dropout in training mode.

        Parameters
        ----------
        batch : Sequences
            The featurizer's batch, unmodified, since it holds the subwords of unknown words.

        Returns
        -------
        Embedded
            Its `vectors()` has the shape (tokens, embedding_dim).
        """
        table: Tensor = self.weight
        if isinstance(batch, TracedSequences) and batch.subwords is not None:
            table = self._compose_padded_vectors(batch.ids, batch.subwords)
            batch = replace(batch, ids=torch.arange(batch.ids.shape[0]))
        elif self.subword_counts is not None:
            table, batch = self._compose_batch(batch, self.subword_counts)
        if self.training and self.word_dropout:
            batch = replace(batch, ids=self._drop_words(batch))
        return Embedded(table, batch)

    def _drop_words(self, batch: Sequences) -> Tensor:
        """Return `batch.ids`, with a fraction `word_dropout` replaced by the unknown word."""
        ids = batch.ids
        if isinstance(batch, CollatedSequences):
            random_values = torch.rand(ids.shape, device=ids.device)
            return ids.masked_fill(random_values < self.word_dropout, UNKNOWN_ID)
        # The CPU draws random numbers slowly, so draw only the dropped indices.
        draw_count = round(-math.log1p(-self.word_dropout) * len(ids))
        dropped_indices = torch.randint(max(len(ids), 1), (draw_count,)).to(ids.device)
        return ids.index_fill(0, dropped_indices, UNKNOWN_ID)

    def collate_subwords(self, batch: CollatedSequences) -> CollatedSequences:
        """Add the `subword_inputs` to a batch on the host, if this embedding has subwords."""
        if self.subword_counts is None:
            return batch
        word_ids, subword_counts, word_indices = collect_subword_ids(
            batch.source, self.subword_counts
        )
        subwords = self._weight_subwords(subword_counts)
        if batch.static_shapes:
            word_count = len(batch.ids) + 1  # the upper bound for this shape
            columns, values, offsets = subwords.to_arrays()
            offsets = np.append(offsets, np.full(word_count - len(word_ids), offsets[-1]))
            subwords = SparseRows(columns, offsets, values)
            word_ids = np.resize(word_ids, word_count)
            word_indices = np.resize(word_indices, len(batch.ids))
        inputs = SubwordInputs(
            token_ids=batch.ids,
            word_indices=torch.from_numpy(word_indices),
            word_ids=torch.from_numpy(word_ids),
            subwords=collate_sparse_rows(subwords, batch.static_shapes),
        )
        return replace(batch, subword_inputs=inputs)

    def _compose_batch(
        self, batch: Sequences, subword_counts: SparseRows
    ) -> tuple[Tensor, Sequences]:
        """Return the vectors of `batch`'s distinct words, and the batch with ids into those."""
        dropout = self.settings.vectors.subword_dropout if self.training else 0
        if isinstance(batch, CollatedSequences):
            inputs = batch.subword_inputs
            if inputs and inputs.token_ids is batch.ids:
                subwords = self._sum_subwords(inputs.subwords, dropout)
                table = gather_embeddings(inputs.word_ids, self.weight) + subwords
                return table, replace(batch, ids=inputs.word_indices)
            # The model has replaced the ids, so their subwords are recomputed on the host.
            batch = replace(batch.source, ids=batch.ids, offsets=batch.offsets)
        word_ids, word_subword_counts, word_indices = collect_subword_ids(batch, subword_counts)
        table = self._compose_vectors(word_ids, word_subword_counts, dropout)
        return table, Sequences(word_indices, batch.offsets).to(table.device)

    def _weight_subwords(self, subword_counts: SparseRows) -> SparseRows:
        """Replace the counts in `subword_counts` by each subword's weight in its word's vector."""
        subwords, _, offsets = subword_counts.to_arrays()
        sizes = subword_counts.sizes()
        weights = self._subword_idf[subwords] / np.sqrt(np.repeat(sizes, sizes), dtype=np.float32)
        return SparseRows(subwords, offsets, weights)

    def _sum_subwords(self, subwords: SparseRows, dropout: float) -> Tensor:
        subwords = replace(subwords, values=F.dropout(subwords.values, dropout))
        return rows_times(subwords, self.subword_weight)

    def _compose_vectors(
        self, ids: np.ndarray, subword_counts: SparseRows, dropout: float = 0
    ) -> Tensor:
        """Compute the vectors, (words, dim), of the words with `ids` and `subword_counts`."""
        words = SparseRows(
            ids.astype(np.int32), np.arange(len(ids) + 1), np.ones(len(ids), np.float32)
        )
        device = self.weight.device
        vectors = rows_times(words.to(device), self.weight)
        return vectors + self._sum_subwords(
            self._weight_subwords(subword_counts).to(device), dropout
        )

    def _compose_padded_vectors(self, ids: Tensor, subwords: Tensor) -> Tensor:
        """Compute each token's vector during export, when `weight` holds `known_vectors()`."""
        weighted = self.subword_weight * torch.from_numpy(self._subword_idf)[:, None]
        sums = F.embedding(subwords, F.pad(weighted, (0, 0, 1, 0))).sum(1)
        sizes = (subwords > 0).to(sums.dtype).sum(1, keepdim=True)
        return F.embedding(ids, self.weight) + sums / sizes.clamp(min=1).sqrt()

    @torch.no_grad()
    def known_vectors(self) -> Tensor:
        """Compute the vector of each word id, including its subwords.

        Returns
        -------
        Tensor of shape (n_words, embedding_dim)
            Without subwords, this is `weight` itself.
        """
        if self.subword_counts is None:
            return self.weight
        return self._compose_vectors(np.arange(len(self.weight)), self.subword_counts)

    def load_pretrained(self, pretrained: np.ndarray) -> None:
        """Initialize `weight`. The vectors are centred and normalized, which improves training.

        Parameters
        ----------
        pretrained : ndarray of shape (n_words, embedding_dim)
            The initial vectors. A row of zeros leaves that word's vector unchanged.
        """
        vectors = torch.from_numpy(pretrained)
        dim = vectors.shape[1]
        if dim != self.settings.embedding_dim:
            raise SentlabError(
                f"vectors.path={self.settings.vectors.path} has {dim} dimensions, but the model "
                f"expects {self.settings.embedding_dim}. Set model.embedding_dim={dim}."
            )
        has_vector = vectors.any(1)
        centred = vectors[has_vector] - vectors[has_vector].mean(0)
        scaled = F.normalize(centred) * self.settings.vectors.init_std * dim**0.5
        self.weight.data[has_vector] = scaled.to(self.weight)
