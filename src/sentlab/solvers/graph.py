"""Embed a graph of texts by its leading eigenvectors."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator, eigsh


def compute_leading_eigenvectors(
    adjacency: sparse.csr_array, labels: np.ndarray, vector_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return (nodes, `vector_count`). Between the first nodes, `labels` replace the edges."""
    node_count = adjacency.shape[0]
    labeled = np.arange(len(labels))
    graph = adjacency.maximum(adjacency.T).tocoo()
    graph.data[(graph.row < len(labels)) & (graph.col < len(labels))] = 0
    membership = sparse.csr_array(
        (np.ones(len(labels)), (labeled, labels)), (node_count, labels.max() + 1)
    )
    same_class = aslinearoperator(membership) @ aslinearoperator(membership.T)
    affinity = aslinearoperator(graph.tocsr()) + same_class
    scaling = aslinearoperator(sparse.diags_array((affinity @ np.ones(node_count) + 1e-9) ** -0.5))
    start = rng.standard_normal(node_count)
    normalized = scaling @ affinity @ scaling
    values, vectors = eigsh(
        normalized, min(vector_count, node_count - 1), which="LA", v0=start, rng=rng
    )
    return vectors * (values > 1e-6)  # with every text labelled, the rest are arbitrary
