"""Select confident predictions as pseudo-labels."""

import numpy as np


def select_most_confident(logits: np.ndarray, quotas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Select up to `quotas[c]` rows per class c by logit margin. Return the rows and classes.

    Fixed `quotas` keep self-training from amplifying class bias. A row gets at most one class.
    """
    sorted_logits = np.sort(logits, 1)
    margins = logits - np.where(
        logits == sorted_logits[:, -1:], sorted_logits[:, -2:-1], sorted_logits[:, -1:]
    )
    labels, remaining_quotas = np.full(len(logits), -1), np.ceil(quotas).astype(int).tolist()
    rows, classes = np.divmod(np.argsort(-margins, axis=None, kind="stable"), logits.shape[1])
    for row, label in zip(rows.tolist(), classes.tolist(), strict=True):
        if remaining_quotas[label] and labels[row] < 0:
            labels[row] = label
            remaining_quotas[label] -= 1
    selected_rows = np.flatnonzero(labels >= 0)
    return selected_rows, labels[selected_rows]
