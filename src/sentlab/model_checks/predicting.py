"""Checks of a trained pipeline: batch invariance, edge-case texts and reloading."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from .. import plugins
from ..data.deduplication import TrainingFingerprints
from ..errors import SentlabError
from ..evaluation.calibration import softmax
from ..pipelines.base import Pipeline
from ..serialization.saving import SavedModel, save_pipeline
from .outcomes import CheckFailedError, wrap_check_errors

TOLERANCE = 1e-5  # of probabilities

_LOAD_SCRIPT = """
import json, sys, sentlab
try:
    print(json.dumps(sentlab.load(*sys.argv[1:]).probabilities(json.load(sys.stdin)).tolist()))
except sentlab.SentlabError as error:
    sys.exit(str(error))
"""


def _predict_probabilities(pipeline: Pipeline, texts: list[str]) -> np.ndarray:
    return softmax(pipeline.compute_logits(texts))


def _predict_individually(pipeline: Pipeline, texts: list[str]) -> np.ndarray:
    return np.concatenate([_predict_probabilities(pipeline, [text]) for text in texts])


def _compute_max_difference(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.abs(first - second).max())


def check_batch_invariance(
    pipeline: Pipeline, texts: list[str], tolerance: float = TOLERANCE
) -> None:
    """Require predictions that are repeatable and independent of batch contents and order."""
    batched = _predict_probabilities(pipeline, texts)
    if difference := _compute_max_difference(batched, _predict_probabilities(pipeline, texts)):
        raise CheckFailedError(
            f"The same texts get probabilities that differ by {difference:.2g} from call to call.",
            "Dropout or noise is still on. Use nn.Dropout, or pass training=self.training.",
        )
    unbatched = _predict_individually(pipeline, texts)
    order = np.random.default_rng(0).permutation(len(texts))
    shuffled = _predict_probabilities(pipeline, [texts[row] for row in order])
    difference = max(
        _compute_max_difference(unbatched, batched),
        _compute_max_difference(shuffled, batched[order]),
    )
    if difference <= tolerance:
        return
    finding = (
        f"A text's probabilities change by {difference:.2g} with the other texts in its batch."
    )
    words = texts[0].split()
    same_length_texts = [texts[0], " ".join(reversed(words)), " ".join(words[:1] * len(words))]
    if (
        _compute_max_difference(
            _predict_probabilities(pipeline, same_length_texts),
            _predict_individually(pipeline, same_length_texts),
        )
        <= tolerance
    ):
        raise CheckFailedError(
            finding,
            "The padding is read as text. Mask it by the lengths before you pool or attend, set it "
            "to zero before a convolution, and run recurrent layers with sentlab.nn.recur.",
        )
    raise CheckFailedError(
        finding,
        "An operation mixes texts: a layer without batch_first=True, a softmax, mean or "
        "reshape over the wrong dimension, or a featurizer that learns in `transform`.",
    )


def check_edge_case_texts(pipeline: Pipeline, texts: list[str]) -> None:
    """Require probabilities for empty, unknown, one-word and very long texts."""
    word = texts[0].split()[0]
    with wrap_check_errors(
        "A length of 0 is unhandled. Use lengths.clamp(min=1) to pack or divide, leave the first "
        "position out of an attention mask, or use the pooling of sentlab.nn."
    ):
        for batch in ([""], ["", "   "], ["", *texts]):
            pipeline.compute_logits(batch)
    with wrap_check_errors(
        "A text is shorter than a window, or has no known word. Pad the convolutions."
    ):
        for text in (word, "zzz qqq xxx", "?", "好"):
            pipeline.compute_logits([text])
    with wrap_check_errors(
        "A text of 3,000 words exceeds a layer's limit, such as its position embedding count. "
        "Set featurizer.max_length."
    ):
        pipeline.compute_logits([f"{word} " * 3000])


def _predict_in_subprocess(directory: Path, device: str, texts: list[str]) -> np.ndarray:
    environment = os.environ | {
        plugins.PLUGINS_VARIABLE: os.pathsep.join(plugins.requested_plugins)
    }
    command = [sys.executable, "-B", "-P", "-c", _LOAD_SCRIPT, str(directory), device]
    completed_process = subprocess.run(
        command, input=json.dumps(texts), env=environment, capture_output=True, text=True
    )
    if completed_process.returncode:
        raise SentlabError(completed_process.stderr.strip().rpartition("\n")[2])
    return np.array(json.loads(completed_process.stdout.splitlines()[-1]))


def check_reload(
    pipeline: Pipeline,
    texts: list[str],
    fingerprints: TrainingFingerprints,
    device: str,
    new_process: bool,
) -> None:
    """Require the same probabilities after saving and loading."""
    cause = (
        "Learned or randomly sampled state is not saved. Keep it in a parameter or a buffer, or "
        "return it from `state` or `save_weights`. Python's hash() and the order of a set also "
        "change from one process to the next."
    )
    with tempfile.TemporaryDirectory() as name, wrap_check_errors(cause):
        directory = Path(name)
        save_pipeline(pipeline, directory, fingerprints)
        try:
            if new_process:
                loaded_probabilities = _predict_in_subprocess(directory, device, texts)
            else:
                loaded_probabilities = _predict_probabilities(
                    SavedModel(directory).load(device), texts
                )
        except SentlabError as error:  # its remedies apply only to a run directory
            finding = str(error).replace(f" in {directory}", "").partition(" Its code has")[0]
            raise CheckFailedError(finding, cause) from error
    if (
        difference := _compute_max_difference(
            loaded_probabilities, _predict_probabilities(pipeline, texts)
        )
    ) > TOLERANCE:
        raise CheckFailedError(
            f"The loaded model's probabilities differ by {difference:.2g}.", cause
        )
