"""A pipeline that was fitted in memory, and has no directory until it is saved."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ..data.deduplication import TrainingFingerprints
from ..data.deduplication_sketching import sketch_without_boilerplate
from ..data.store import compute_text_digest
from ..errors import SentlabError
from ..evaluation.predictions import Decisions
from ..pipelines.base import Files, Pipeline
from ..serialization.saving import SavedModel, save_pipeline
from ..text.encoding import to_arrow
from ..utils.atomic import write_atomically
from ..utils.output_directory import OutputDirectory
from ..utils.threads import use_threads


def _build_fingerprints(texts: list[str]) -> TrainingFingerprints:
    """Compute the same fingerprints for `texts` that a run computes for its text store."""
    digests = np.fromiter(map(compute_text_digest, texts), np.uint64, len(texts))
    sketches, boilerplate = sketch_without_boilerplate(to_arrow(texts))
    sketches["cleaned"] = np.where(sketches["cleaned"] == 0, digests, sketches["cleaned"])
    unique_indices = np.unique(sketches["cleaned"], return_index=True)[1]
    return TrainingFingerprints(
        np.unique(digests), sketches[unique_indices], boilerplate=boilerplate
    )


class Fitted:
    """A fitted pipeline, pickled as the files of a model directory, without training texts.

    Existing pickles import this class by its module and name, so neither may change.
    """

    def __init__(
        self, pipeline: Pipeline, texts: list[str], device: str, thread_count: int | None
    ) -> None:
        self.pipeline = pipeline
        # The texts are replaced by their fingerprints when the model is first saved.
        self._training_texts: list[str] | TrainingFingerprints = texts
        self._device = device
        self._thread_count = thread_count

    def decide(self, texts: list[str]) -> Decisions:
        with use_threads(self._thread_count):
            return self.pipeline.predict_decisions(texts)

    def _serialize_files(self) -> Files:
        if isinstance(self._training_texts, list):
            self._training_texts = _build_fingerprints(self._training_texts)
        with TemporaryDirectory() as directory:
            save_pipeline(self.pipeline, Path(directory), self._training_texts)
            files = filter(Path.is_file, Path(directory).rglob("*"))
            return {file.relative_to(directory).as_posix(): file.read_bytes() for file in files}

    def save(self, output_directory: Path) -> None:
        if output_directory.is_file() or (output_directory / "model" / "model.json").exists():
            raise SentlabError(
                f"{output_directory} is a file or holds a run. Choose another directory."
            )
        OutputDirectory(output_directory, "choose another directory").replace_all(
            self._serialize_files()
        )

    def __getstate__(self) -> dict[str, object]:
        return {
            "files": self._serialize_files(),
            "device": self._device,
            "threads": self._thread_count,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._device = state["device"]
        self._thread_count = state["threads"]
        with TemporaryDirectory() as directory:
            for name, content in state["files"].items():
                write_atomically(Path(directory, name), content)
            saved_model = SavedModel.from_path(Path(directory))
            self.pipeline = saved_model.load(self._device)
            self._training_texts = saved_model.load_fingerprints()
