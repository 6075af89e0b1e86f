"""Write and read the `model` directory: JSON and safetensors, so that loading it runs no code."""

import json
import shlex
from collections.abc import Mapping
from pathlib import Path

from safetensors.numpy import load

from .. import __version__
from ..data.deduplication import TrainingFingerprints
from ..data.settings import TrainingColumns
from ..errors import SentlabError, is_out_of_memory
from ..evaluation.metrics import LabelSpace
from ..evaluation.thresholds import Threshold
from ..pipelines.base import Files, Pipeline, serialize_arrays
from ..pipelines.building import make_pipeline, resolve_device
from ..plugins import get_copied_plugin_options
from ..utils.atomic import compute_checksum, write_atomically
from ..utils.threads import use_seed, use_threads
from .migration import migrate_settings, migrate_weights
from .packing.compact_fingerprints import restore_fingerprints
from .packing.container import read_pack
from .probe import make_probe, matches_probe

MODEL_FORMAT_VERSION = 3


def compute_description_checksum(description: Mapping[str, object]) -> str:
    """Return the checksum of `description`, excluding its own "checksum" key."""
    fields = {key: value for key, value in description.items() if key != "checksum"}
    return compute_checksum([json.dumps(fields, sort_keys=True).encode()])


def _write_pipeline(pipeline: Pipeline, directory: Path, extra_files: Files) -> bytes:
    """Write the pipeline's files, then its model.json, and return the latter's content."""
    files = extra_files | pipeline.save()
    for name, child in pipeline.get_children().items():
        files[f"{name}/model.json"] = _write_pipeline(child, directory / name, {})
    description = {
        "format": MODEL_FORMAT_VERSION,
        "sentlab": __version__,
        "classes": pipeline.label_space.names,
        "class_values": pipeline.label_space.values,
        "labels": pipeline.label_space.original_labels,
        "threshold": pipeline.serialize_threshold(),
        "temperature": pipeline.temperature,
        "offsets": pipeline.offsets.tolist(),
        "decision_offsets": pipeline.decision_offsets.tolist(),
        "pretrained": pipeline.pretrained,
        "training_columns": pipeline.training_columns,
        **pipeline.get_config_sections(),
        "probe": None if pipeline.get_children() else make_probe(pipeline),
        "checksums": {name: compute_checksum([content]) for name, content in files.items()},
    }
    description["checksum"] = compute_description_checksum(description)
    files["model.json"] = json.dumps(description, indent=2, ensure_ascii=False).encode()
    for name, content in files.items():
        write_atomically(directory / name, content)
    return files["model.json"]


def save_pipeline(pipeline: Pipeline, directory: Path, fingerprints: TrainingFingerprints) -> None:
    """Write `pipeline` to `directory`, with the `fingerprints` of its training texts."""
    for inherited in pipeline.inherited_fingerprints:
        fingerprints |= inherited
    _write_pipeline(
        pipeline, directory, {"seen.safetensors": serialize_arrays(fingerprints.to_arrays())}
    )


class SavedModel:
    """A model directory, whose checksums are verified on read, or a packed model's `files`."""

    def __init__(self, directory: Path, files: Files | None = None) -> None:
        self.directory = directory
        self.files = files
        try:
            self.description = json.loads(self._read_bytes("model.json"))
            version = int(self.description["format"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise self._make_corruption_error("model.json is unreadable") from error
        if version > MODEL_FORMAT_VERSION:
            raise SentlabError(
                f"{directory} has format {version}, which is newer than this "
                f"sentlab's {MODEL_FORMAT_VERSION}. "
                "Upgrade sentlab."
            )
        if self.description.get("checksum") != compute_description_checksum(self.description):
            raise self._make_corruption_error("model.json does not match its checksum")
        self.training_columns: TrainingColumns | None = self.description.get("training_columns")

    @classmethod
    def from_path(cls, path: Path) -> SavedModel:
        """Open the model of a run directory, a model directory, or a packed model."""
        if path.is_file():
            return cls(path, read_pack(path))
        for directory in (path / "model", path):
            if (directory / "model.json").is_file():
                return cls(directory)
        raise SentlabError(
            f"There is no saved model in {path}. Pass the directory of a finished run, which "
            "training prints at its end, its model directory, or a packed model."
        )

    def _make_corruption_error(self, cause: str) -> SentlabError:
        return SentlabError(
            f"The model in {self.directory} is damaged or incomplete ({cause}). "
            "Copy the whole directory again, or train again."
        )

    def _make_code_change_error(self, cause: str) -> SentlabError:
        remedy = "Restore the code that trained it, or train again."
        for options in filter(None, map(get_copied_plugin_options, self.directory.parents[:2])):
            remedy = f"Use the run's copy of its code: {shlex.join(options)}"
        return SentlabError(
            f"The model in {self.directory} no longer computes what it did ({cause}). "
            f"Its code has changed, or it has fitted state that is not saved. {remedy}"
        )

    def _read_bytes(self, name: str) -> bytes:
        return (self.directory / name).read_bytes() if self.files is None else self.files[name]

    def read_file(self, name: str) -> bytes:
        if self.files is not None:  # the pack's checksum covers all its files
            if name not in self.files:
                raise self._make_corruption_error(f"{name} is missing")
            return self.files[name]
        try:
            content = self._read_bytes(name)
        except OSError as error:
            raise self._make_corruption_error(f"{name}: {error.strerror}") from error
        if compute_checksum([content]) != self.description["checksums"][name]:
            raise self._make_corruption_error(f"{name} does not match its checksum")
        return content

    def open_child(self, name: str) -> SavedModel:
        """Open the child pipeline `name`."""
        prefix = f"{name}/"
        self.read_file(f"{prefix}model.json")
        files = self.files and {
            file.removeprefix(prefix): content
            for file, content in self.files.items()
            if file.startswith(prefix)
        }
        return SavedModel(self.directory / name, files)

    def load_fingerprints(self) -> TrainingFingerprints:
        """Return the fingerprints of the model's training texts."""
        return restore_fingerprints(load(self.read_file("seen.safetensors")))

    def load(self, device: str) -> Pipeline:
        device = resolve_device(device)
        settings = migrate_settings(self.description)
        pipeline = make_pipeline(settings["featurizer"], settings["model"])
        with use_seed(0, device), use_threads():
            self._restore_pipeline(pipeline, device)
        return pipeline

    def _restore_pipeline(self, pipeline: Pipeline, device: str) -> None:
        description = self.description
        names = description["classes"]
        pipeline.label_space = LabelSpace(
            names, description["class_values"], description.get("labels")
        )
        if threshold := description.get("threshold"):
            pipeline.threshold = Threshold(
                names.index(threshold["label"]), threshold["probability"]
            )
        pipeline.restore_calibration(description)
        pipeline.pretrained = description.get("pretrained", False)
        pipeline.training_columns = self.training_columns
        for name, child in pipeline.get_children().items():
            self.open_child(name)._restore_pipeline(child, device)
        try:  # the checksums match, so a failure here means that the code changed
            weights = migrate_weights(load(self.read_file("weights.safetensors")), description)
            pipeline.load(self.read_file, weights, device)
            if description.get("probe") and not matches_probe(pipeline, description["probe"]):
                raise self._make_code_change_error("its logits for the probe texts differ")
        except (ValueError, KeyError, TypeError, AttributeError, RuntimeError) as error:
            if is_out_of_memory(error):
                raise SentlabError(
                    f"There is too little memory on device={device} for the model in "
                    f"{self.directory}. Free memory, or choose another device."
                ) from error
            raise self._make_code_change_error(repr(error)[:200]) from error
