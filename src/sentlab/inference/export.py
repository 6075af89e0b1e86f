"""Export a model to ONNX, and verify the graph's probabilities with onnxruntime."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from torch import nn

from ..errors import SentlabError
from ..features.subword_batch import SubwordBatch
from ..features.tokens import Tokens
from ..models.linear.base import Linear
from ..nn.exporting import AffineModel, CalibratedModel, export_module
from ..pipelines.base import Files, serialize_arrays
from ..pipelines.single import SingleModelPipeline
from ..utils.output_directory import OutputDirectory
from .trained import TrainedModel

TOLERANCE = 1e-3
_VALIDATION_BATCH_LENGTHS = (
    [0],
    [1],
    [7],
    [2, 0, 31],
    [300, 5, 64, 1, 0, 18, 2, 120, 9],
)  # batches of text lengths


def build_onnx_inputs(pipeline: SingleModelPipeline, texts: list[str]) -> dict[str, np.ndarray]:
    """Return the exported graph's inputs for `texts`, by name."""
    batch: Any = pipeline.featurizer.transform(texts)
    if pipeline.featurizer.gives == "sequences":
        ids, lengths = batch.padded()
        inputs = {"ids": ids.numpy(), "lengths": lengths.numpy()}
        if isinstance(batch, SubwordBatch):
            inputs["subwords"] = batch.pad_subwords()
        return inputs
    columns, values, offsets = batch.to_sparse().to_arrays()
    features = np.zeros((len(texts), pipeline.featurizer.size), np.float32)
    features[np.repeat(np.arange(len(texts)), np.diff(offsets)), columns] = values
    return {"features": features}


def _get_module(pipeline: SingleModelPipeline) -> nn.Module:
    model = pipeline.model
    if isinstance(model, Linear):
        return AffineModel(model.weight, model.bias)
    if isinstance(model, nn.Module) and pipeline.featurizer.gives != "strings":
        return model
    raise SentlabError(f"model={pipeline.name} has no ONNX form. Use sentlab.load.")


def build_onnx_files(pipeline: SingleModelPipeline, sample_texts: list[str]) -> Files:
    """Return `model.onnx`, and the files that describe its inputs."""
    module = CalibratedModel(_get_module(pipeline), pipeline.offsets, pipeline.temperature)
    featurizer = pipeline.featurizer
    settings = {
        "classes": pipeline.label_space.names,
        "featurizer": featurizer.settings.model_dump(),
        "threshold": pipeline.serialize_threshold(),
        "decision_offsets": pipeline.decision_offsets.tolist(),
    }
    files = {
        "model.onnx": export_module(
            module, build_onnx_inputs(pipeline, sample_texts), pipeline.name
        ),
        "vocabulary.json": json.dumps(featurizer.get_input_names(), ensure_ascii=False).encode(),
        "settings.json": json.dumps(settings, ensure_ascii=False, indent=2).encode(),
    }
    if isinstance(featurizer, Tokens) and (subwords := featurizer.subwords):
        names = [None, *map(subwords.get_feature_name, range(len(subwords)))]
        files["subwords.json"] = json.dumps(names, ensure_ascii=False).encode()
    state = featurizer.state()
    if arrays := {name: state[name] for name in state.keys() & {"idf", "vectors", "counts"}}:
        files["featurizer.safetensors"] = serialize_arrays(arrays)
    return files


def _run_graph(graph: bytes, feeds: list[dict[str, np.ndarray]]) -> list[np.ndarray]:
    """Return onnxruntime's probabilities for each of `feeds`."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # suppresses the warning that the "subwords" input has a default
    try:
        session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        return [session.run(None, feed)[0] for feed in feeds]
    except Exception as error:  # onnxruntime's errors have no other common base class
        raise SentlabError(
            "onnxruntime cannot run the exported graph, so nothing was written. Take sizes from a "
            f"tensor's shape rather than len() or int(), or use sentlab.load. It reported: {error}"
        ) from error


def export_onnx(model: TrainedModel, output_directory: Path) -> float:
    """Write the ONNX files, and return the maximum absolute error of the probabilities."""
    pipeline = model.pipeline
    if not isinstance(pipeline, SingleModelPipeline):
        raise SentlabError(f"model={pipeline.name} has no ONNX form. Use sentlab.load.")
    known_words = pipeline.get_known_words()[:2000]
    words = [
        *known_words,
        "unheardof",
        *(word + word[-1] for word in known_words[::10]),
    ]  # some have subwords
    rng = np.random.default_rng(0)
    batches = [
        [" ".join(rng.choice(words, length)) for length in lengths]
        for lengths in _VALIDATION_BATCH_LENGTHS
    ]
    files = build_onnx_files(pipeline, batches[-1])
    feeds = [build_onnx_inputs(pipeline, texts) for texts in batches]
    actual = np.concatenate(_run_graph(files["model.onnx"], feeds))
    expected = np.concatenate([model.probabilities(texts) for texts in batches])
    max_difference = np.abs(actual - expected).max() if actual.shape == expected.shape else np.inf
    if not max_difference < TOLERANCE:
        raise SentlabError(
            f"onnxruntime's probabilities for model={pipeline.name} differ from sentlab's by "
            f"{max_difference:.2g} (tolerance {TOLERANCE:g}), so nothing was "
            "written. Use sentlab.load."
        )
    OutputDirectory(output_directory, "choose another directory with --out").replace_all(files)
    return float(max_difference)
