"""Compress a saved model. Synthetic texts select the step size, so no real data is needed."""

import json
from typing import Any

import numpy as np
from safetensors.numpy import load

from ...errors import SentlabError
from ...pipelines.base import Pipeline
from ...utils.atomic import compute_checksum
from ..probe import compute_centered_logits, generate_synthetic_texts, make_probe
from ..saving import SavedModel, compute_description_checksum
from .compact_fingerprints import compact_fingerprint_arrays
from .container import PackContents, PackedArrays, serialize_files
from .pruning import drop_unused_ngrams
from .quantization import can_quantize, quantize_array

STEP_SCALES = (1.4, 1, 0.5, 0.25, 0.1, 0.02)  # tried in this order
# The maximum RMS logit error as a fraction of the logits' standard deviation, by weight count.
# A small model has a tighter tolerance, since that costs few bytes.
TOLERANCES = {100_000: 0.02, 2_000_000: 0.125}

FEATURIZER_FILE = "featurizer.safetensors"
WEIGHTS_FILE = "weights.safetensors"
FINGERPRINTS_FILE = "seen.safetensors"


def _add_description(description: dict[str, object], contents: PackContents) -> PackContents:
    """Return `contents` plus a model.json: `description` with updated checksums."""
    checksums = {
        name: compute_checksum([content]) for name, content in serialize_files(contents).items()
    }
    description = description | {"checksums": checksums}
    description["checksum"] = compute_description_checksum(description)
    return {**contents, "model.json": json.dumps(description, ensure_ascii=False).encode()}


class _PipelineCompressor:
    """Compresses one featurizer and its model."""

    def __init__(self, saved_model: SavedModel, contents: dict[str, Any], device: str) -> None:
        self.directory = saved_model.directory
        self.description = saved_model.description | {"probe": None}
        self.contents = contents
        self.device = device
        self.unquantized_pipeline = self._load_pipeline(self.contents)
        self.word_count = len(self.unquantized_pipeline.get_known_words())
        self.quantizable_arrays = {
            (file, name): array
            for file in (FEATURIZER_FILE, WEIGHTS_FILE)
            for name, array in self.contents[file].items()
            if can_quantize(array)
        }
        self.value_count = sum(array.size for array in self.quantizable_arrays.values())

    def _load_pipeline(self, contents: PackContents) -> Pipeline:
        files = serialize_files(_add_description(self.description, contents))
        return SavedModel(self.directory, files).load(self.device)

    def _quantize_contents(self, step_scale: float) -> dict[str, Any]:
        arrays: dict[str, Any] = {
            file: dict(self.contents[file]) for file in (FEATURIZER_FILE, WEIGHTS_FILE)
        }
        for (file, name), array in self.quantizable_arrays.items():
            arrays[file][name] = quantize_array(
                array, step_scale, self.value_count, self.word_count
            )
        if self._is_linear_on_counts(arrays[WEIGHTS_FILE]):
            pruned = drop_unused_ngrams(
                arrays[FEATURIZER_FILE], arrays[WEIGHTS_FILE], self.word_count + 1
            )
            arrays[FEATURIZER_FILE], arrays[WEIGHTS_FILE] = pruned
        return self.contents | arrays

    def _is_linear_on_counts(self, weights: PackedArrays) -> bool:
        featurizer = self.description["featurizer"]
        is_bag_of_words = featurizer["name"] in ("binary", "tf", "tfidf")
        return (
            is_bag_of_words and featurizer["norm"] is None and weights.keys() == {"weight", "bias"}
        )

    def compress_contents(self) -> PackContents:
        """Return the coarsest quantization within tolerance, or else the unquantized contents."""
        texts = generate_synthetic_texts(self.unquantized_pipeline)
        expected = compute_centered_logits(self.unquantized_pipeline, texts)
        tolerance = np.interp(self.value_count, list(TOLERANCES), list(TOLERANCES.values()))
        max_error = tolerance**2 * expected.var(0).mean()
        for step_scale in STEP_SCALES:
            contents = self._quantize_contents(step_scale)
            try:
                pipeline = self._load_pipeline(contents)
            except SentlabError:  # a plugin's model may check its weights
                continue
            if np.mean((compute_centered_logits(pipeline, texts) - expected) ** 2) <= max_error:
                return _add_description(
                    self.description | {"probe": make_probe(pipeline)}, contents
                )
        return _add_description(
            self.description | {"probe": make_probe(self.unquantized_pipeline)}, self.contents
        )


def compress_model(saved_model: SavedModel, device: str) -> PackContents:
    """Return the contents of a packed file: the model's own files, quantised and pruned."""
    if saved_model.description["model"]["name"] == "spectral":
        raise SentlabError(
            f"Cannot pack {saved_model.directory}: model=spectral predicts from the words of each "
            "training text, which a packed file must not contain. Deploy the run's model "
            "directory, or train another model, such as model=tsvm."
        )
    names = list(saved_model.description["checksums"])
    child_names = [name.partition("/")[0] for name in names if name.endswith("/model.json")]
    contents: dict[str, Any] = {
        name: load(saved_model.read_file(name))
        if name.endswith(".safetensors")
        else saved_model.read_file(name)
        for name in names
    }
    if FINGERPRINTS_FILE in contents:
        contents[FINGERPRINTS_FILE] = compact_fingerprint_arrays(contents[FINGERPRINTS_FILE])
    if not child_names:
        return _PipelineCompressor(saved_model, contents, device).compress_contents()
    for child_name in child_names:
        compressed = compress_model(saved_model.open_child(child_name), device)
        contents |= {f"{child_name}/{name}": content for name, content in compressed.items()}
    return _add_description(saved_model.description, contents)
