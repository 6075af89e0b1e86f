"""Log a trained model's PR curves, confusion matrix, misclassifications and word vectors."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.pr_curve import metadata
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.util.tensor_util import make_tensor_proto

from ..data.store import StoredTexts
from ..utils.atomic import write_atomically
from ..utils.escaping import escape_markdown, remove_control_characters
from .tensorboard_logger import TensorBoardLogger

MAX_LOGGED_CLASSES = 30
MAX_MISCLASSIFICATIONS = 30
MAX_PROJECTOR_WORDS = 5000
THRESHOLD_COUNT = 127


def _format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [
        f"| {' | '.join(escape_markdown(str(cell)) for cell in row)} |" for row in (header, *rows)
    ]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _build_pr_curve(tag: str, is_positive: np.ndarray, probabilities: np.ndarray) -> Summary:
    """Build the summary that PyTorch's `add_pr_curve` would, without importing PyTorch."""
    bins = (probabilities * (THRESHOLD_COUNT - 1)).astype(int)
    tp, fp = (
        np.bincount(bins, rows, THRESHOLD_COUNT)[::-1].cumsum()[::-1]
        for rows in (is_positive, ~is_positive)
    )
    curve = [tp, fp, fp[0] - fp, tp[0] - tp, tp / np.maximum(tp + fp, 1), tp / max(tp[0], 1)]
    summary_metadata = metadata.create_summary_metadata(tag, "", THRESHOLD_COUNT)
    summary = Summary()
    summary.value.add(
        tag=tag, metadata=summary_metadata, tensor=make_tensor_proto(np.array(curve, np.float32))
    )
    return summary


def log_test_results(
    tensorboard_logger: TensorBoardLogger,
    texts: StoredTexts,
    labels: np.ndarray,
    probabilities: np.ndarray,
    predicted: np.ndarray,
    classes: list[str],
) -> None:
    logged_classes = classes[:MAX_LOGGED_CLASSES]
    confusion = []
    for label, name in enumerate(logged_classes):
        tensorboard_logger.add_summary(
            _build_pr_curve(f"test_pr/{name}", labels == label, probabilities[:, label])
        )
        counts = np.bincount(predicted[labels == label], minlength=len(classes))
        confusion.append([name, *counts[: len(logged_classes)]])
    table = _format_table(["true \\ predicted", *logged_classes], confusion)
    tensorboard_logger.add_summary(text_pb("test/confusion_matrix/text_summary", table))

    confidence = probabilities[np.arange(len(predicted)), predicted]
    misclassified_rows = np.flatnonzero(predicted != labels)
    misclassified_rows = misclassified_rows[
        np.argsort(-confidence[misclassified_rows], kind="stable")[:MAX_MISCLASSIFICATIONS]
    ]
    misclassifications = (
        [classes[labels[row]], classes[predicted[row]], f"{confidence[row]:.2f}", text[:600]]
        for row, text in zip(
            misclassified_rows, texts[misclassified_rows].read_strings(), strict=True
        )
    )
    table = _format_table(["true", "predicted", "confidence", "text"], misclassifications)
    tensorboard_logger.add_summary(text_pb("test/misclassified/text_summary", table))


def write_word_vectors(directory: Path, words: list[str], vectors: np.ndarray) -> None:
    """Write the most frequent `words` and their `vectors` for TensorBoard's projector."""
    vectors = vectors[:MAX_PROJECTOR_WORDS]
    lines = "".join(f"{remove_control_characters(word)}\n" for word in words[:MAX_PROJECTOR_WORDS])
    write_atomically(directory / "projector" / "words.tsv", lines)
    write_atomically(directory / "projector" / "vectors.bytes", vectors.astype("<f4").tobytes())
    write_atomically(
        directory / "projector_config.pbtxt",
        f'embeddings {{ tensor_name: "word vectors" tensor_shape: {list(vectors.shape)} '
        'tensor_path: "projector/vectors.bytes" metadata_path: "projector/words.tsv" }\n',
    )
