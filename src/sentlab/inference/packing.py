"""Pack a model into one compressed file, and measure the change in its predictions."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import SentlabError
from ..serialization.packing.compression import compress_model
from ..serialization.packing.container import is_pack, serialize_pack
from ..serialization.probe import generate_synthetic_texts
from ..utils.atomic import open_atomic_path
from .trained import TrainedModel

MAX_COMPARED_TEXTS = 2000


class PackingComparison(NamedTuple):
    """The agreement between the predictions of a packed model and of the original."""

    text_count: int
    uses_test_texts: bool  # False if the texts are synthetic
    changed_label_count: int
    mean_difference: float  # of each text's maximum absolute probability difference
    max_difference: float


def _check_output_path(output_path: Path) -> None:
    """Raise if `output_path` exists and is not a packed model."""
    if os.path.lexists(output_path) and (output_path.is_symlink() or not is_pack(output_path)):
        raise SentlabError(
            f"{output_path} exists, and is not a packed model. Nothing was overwritten. "
            "Choose another path, as in --pack model.sentlab"
        )


def _load_test_texts(run_directory: Path) -> list[str]:
    """Return evenly spaced test texts of `run_directory`, or none for a standalone model."""
    try:
        texts = pq.read_table(run_directory / "test_texts.parquet")["text"]
    except OSError, pa.ArrowException:
        return []
    sample_size = min(len(texts), MAX_COMPARED_TEXTS)
    return texts.take(np.arange(sample_size) * len(texts) // max(sample_size, 1)).to_pylist()


def _compare_models(original: TrainedModel, packed: TrainedModel) -> PackingComparison:
    test_texts = _load_test_texts(original.folder)
    texts = test_texts or generate_synthetic_texts(original.pipeline)
    original_decisions, packed_decisions = original.decide(texts), packed.decide(texts)
    changed_count = int(
        np.count_nonzero(original_decisions.predicted != packed_decisions.predicted)
    )
    differences = np.abs(original_decisions.probabilities - packed_decisions.probabilities).max(1)
    return PackingComparison(
        len(texts),
        bool(test_texts),
        changed_count,
        float(differences.mean()),
        float(differences.max()),
    )


def pack_model(model: TrainedModel, output_path: Path, device: str = "cpu") -> PackingComparison:
    """Write `output_path` after verifying that it loads. Test texts serve only to compare."""
    _check_output_path(output_path)
    if is_pack(model.folder):  # quantizing it again would only add error
        content = model.folder.read_bytes()
    else:
        content = serialize_pack(compress_model(model.saved, device))
    with open_atomic_path(output_path) as temporary_path:
        temporary_path.write_bytes(content)
        return _compare_models(model, TrainedModel(temporary_path, device))
