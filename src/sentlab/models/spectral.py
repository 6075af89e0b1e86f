"""Spectral learning (Kamvar, Klein & Manning 2003).

The graph links each text to its nearest neighbours, and each labelled text to its whole class. Its
leading eigenvectors are the texts' embeddings. A new text is embedded as the weighted mean of its
neighbours, so the model stores the bag of words of every node.
"""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy import sparse

from ..features.batches import SparseRows
from ..kernels.sparse import multiply_sparse
from ..settings import Count, PositiveFloat
from ..solvers.graph import compute_leading_eigenvectors
from ..solvers.softmax import fit_softmax
from .learner import MODELS, Learner, Weights
from .stages import Solve, Task


def _normalize_rows(matrix: np.ndarray) -> np.ndarray:
    return matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-30)


def _get_csr_arrays(matrix: sparse.csr_array) -> tuple[np.ndarray, ...]:
    return matrix.indices, matrix.data, matrix.indptr


@MODELS.register("spectral")
class SpectralClassifier(Learner):
    class Settings(Learner.Settings):
        neighbours: Count
        extra_dimensions: Annotated[int, Field(ge=0, le=1000)]
        max_texts: Annotated[int, Field(ge=10, le=20_000)]
        c: PositiveFloat

    takes = frozenset({"sparse"})
    reads_unlabeled = True
    batch_values = 30_000

    def __init__(self, settings: Settings, inputs: int, classes: int) -> None:
        super().__init__(settings, inputs, classes)
        self.feature_count = inputs

    def save_weights(self) -> Weights:
        return self.weights

    def load_weights(self, weights: Weights) -> None:
        self.weights = weights
        nodes = SparseRows(weights["columns"], weights["offsets"], weights["values"])
        self._nodes = self._build_normalized_matrix(nodes).T.tocsr()

    def _build_normalized_matrix(self, rows: SparseRows) -> sparse.csr_array:
        columns, values, offsets = rows.to_arrays()
        matrix = sparse.csr_array((values, columns, offsets), (len(rows), self.feature_count))
        row_ids = np.repeat(np.arange(len(rows)), rows.sizes())
        norms = np.sqrt(np.bincount(row_ids, values**2, len(rows))).clip(1e-30)
        return sparse.csr_array(sparse.diags_array(1 / norms) @ matrix)

    def _compute_affinities(
        self, rows: SparseRows, first_node_index: int | None = None
    ) -> sparse.csr_array:
        """Return `rows`' cosines to their nearest nodes. `first_node_index` masks self-loops."""
        cosines = np.zeros((len(rows), self._nodes.shape[1]))
        multiply_sparse(
            _get_csr_arrays(self._build_normalized_matrix(rows)),
            _get_csr_arrays(self._nodes),
            cosines,
        )
        if first_node_index is not None:
            np.fill_diagonal(cosines[:, first_node_index:], 0)
        kth_index = -min(self.settings.neighbours, cosines.shape[1])
        min_cosines = np.partition(cosines, kth_index, 1)[:, kth_index, None]
        neighbor_indices = np.flatnonzero(cosines >= min_cosines.clip(1e-30))
        indices = np.divmod(neighbor_indices, cosines.shape[1])
        return sparse.csr_array((cosines.flat[neighbor_indices], indices), cosines.shape)

    def forward(self, batch: SparseRows) -> np.ndarray:
        embeddings = _normalize_rows(self._compute_affinities(batch) @ self.weights["places"])
        return embeddings @ self.weights["output.weight"].T + self.weights["output.bias"]

    def stages(self, task: Task) -> Iterator[Solve]:
        yield Solve(self._iter_solutions(task), task)

    def _iter_solutions(self, task: Task) -> Iterator[str]:
        max_texts = self.settings.max_texts
        rng = np.random.default_rng(task.seed)
        first_row_per_class = np.unique(task.labels, return_index=True)[1]
        max_labeled_count = max_texts - min(task.n_unlabeled, max_texts // 2)
        labeled_rows = np.union1d(
            first_row_per_class, rng.permutation(len(task.labels))[:max_labeled_count]
        )
        unlabeled_rows = rng.permutation(task.n_unlabeled)[: max(max_texts - len(labeled_rows), 0)]
        rows = task.with_unlabeled.take(np.append(labeled_rows, len(task.labels) + unlabeled_rows))
        self.load_weights(
            dict(zip(("columns", "values", "offsets"), rows.to_arrays(), strict=True))
        )
        row_chunks = np.array_split(np.arange(len(rows)), 1 + len(rows) // 500)
        affinities = sparse.vstack(
            [
                self._compute_affinities(rows.take(row_chunk), row_chunk[0])
                for row_chunk in row_chunks
            ],
            "csr",
        )

        labels = task.labels[labeled_rows]
        embeddings = np.zeros(
            (len(rows), self.n_classes + self.settings.extra_dimensions), np.float32
        )
        eigenvectors = compute_leading_eigenvectors(affinities, labels, embeddings.shape[1], rng)
        embeddings[:, : eigenvectors.shape[1]] = _normalize_rows(eigenvectors)
        # Embed the labelled texts through their neighbours, as `forward` does for new texts.
        inputs = _normalize_rows(affinities[: len(labels)] @ embeddings)
        # Halve `c` for two classes, to match binary logistic regression's single weight vector.
        c = self.settings.c / 2 if self.n_classes == 2 else self.settings.c
        initial_weight = np.zeros((inputs.shape[1], self.n_classes))
        weight, bias = fit_softmax(
            inputs, labels, c * task.weights_by_class()[labels], initial_weight
        )
        self.weights["places"] = embeddings
        self.weights["output.weight"] = weight.T.copy()
        self.weights["output.bias"] = bias
        yield f"on {len(rows):,} texts"
