"""Save a stage's state after an epoch, so that an interrupted run can resume."""

import json
import logging
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ..utils.atomic import compute_checksum, open_atomic_path

log = logging.getLogger(__name__)

# Checkpoints take at most this fraction of the time, unless that would delay the next one by
# more than `MAX_INTERVAL_SECONDS`.
MAX_TIME_FRACTION = 0.05
MAX_INTERVAL_SECONDS = 2.0

_SERIALIZABLE_TYPES = (
    Tensor | np.ndarray | np.generic | dict | list | tuple | int | float | str | None
)


@dataclass
class TrainerState:
    epoch: int = 0
    texts: int = 0
    seconds: float = 0
    best_epoch: int = 0
    best_merit: list[float] | None = None
    finished: bool = False
    history: list[dict[str, Any]] = field(default_factory=list)


def _encode_state(value: object, tensors: list[Tensor]) -> object:
    """Encode the nested `value` as JSON data, and append its tensors to `tensors`.

    Functions and other objects are omitted, since their constructors recreate them on resume.
    """
    match value:
        case Tensor():
            tensors.append(value.detach().to_dense().cpu().contiguous())
            return {"tensor": len(tensors) - 1}
        case np.ndarray() | np.generic():
            return {"numpy": [value.tolist(), str(value.dtype)]}
        case dict():
            pairs = [[key, item] for key, item in value.items() if _is_serializable(item)]
            return {"dict": _encode_state(pairs, tensors)}
        case tuple():
            return {"tuple": _encode_state(list(value), tensors)}
        case list():
            return [_encode_state(item, tensors) for item in value]
    return value


def _is_serializable(value: object) -> bool:
    return (
        all(map(_is_serializable, value))
        if isinstance(value, list | tuple)
        else isinstance(value, _SERIALIZABLE_TYPES)
    )


def _decode_state(value: Any, tensors: list[Tensor]) -> Any:
    match value:
        case {"tensor": index}:
            return tensors[index]
        case {"numpy": [values, dtype]}:
            return np.array(values, dtype)[()]
        case {"dict": pairs}:
            return dict(_decode_state(pairs, tensors))
        case {"tuple": items}:
            return tuple(_decode_state(items, tensors))
        case list():
            return [_decode_state(item, tensors) for item in value]
    return value


def _compute_checksum(contents_json: str, tensors: Iterable[Tensor]) -> str:
    tensor_bytes = (tensor.reshape(-1).view(torch.uint8).numpy().data for tensor in tensors)
    return compute_checksum([contents_json.encode(), *tensor_bytes])


def _clone_shared_tensors(tensors: list[Tensor]) -> dict[str, Tensor]:
    """Key `tensors` by index, and clone those that share storage, which safetensors rejects."""
    named_tensors = {}
    storages = set()
    for index, tensor in enumerate(tensors):
        storage = tensor.untyped_storage().data_ptr()
        named_tensors[str(index)] = tensor.clone() if storage in storages else tensor
        storages.add(storage)
    return named_tensors


class Checkpoint:
    """A stage's `TrainerState` and nested state, without pickle. A path of None disables it."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._next_save_time = 0.0

    def load_state(self) -> tuple[TrainerState, dict[str, Any] | None]:
        if not (self._path and self._path.exists()):
            return TrainerState(), None
        try:
            with safe_open(self._path, "pt") as checkpoint_file:
                metadata = checkpoint_file.metadata()
                tensor_count = len(checkpoint_file.keys())
                tensors = [
                    checkpoint_file.get_tensor(str(index)).clone() for index in range(tensor_count)
                ]
            if metadata["checksum"] != _compute_checksum(metadata["contents"], tensors):
                raise ValueError
        except SafetensorError, ValueError, KeyError, TypeError:
            log.info("%s is damaged, so its stage starts again.", self._path)
            return TrainerState(), None
        contents = json.loads(metadata["contents"])
        trainer_state = TrainerState(**contents["progress"])
        log.info(
            "Going on after epoch %d of %s", trainer_state.epoch, self._path.stem.partition("_")[2]
        )
        return trainer_state, _decode_state(contents["state"], tensors)

    def save_state(self, trainer_state: TrainerState, state: dict[str, Any]) -> None:
        start_time = time.perf_counter()
        if not self._path or start_time < self._next_save_time:
            return
        tensors: list[Tensor] = []
        contents = json.dumps(
            {"progress": asdict(trainer_state), "state": _encode_state(state, tensors)}
        )
        metadata = {"contents": contents, "checksum": _compute_checksum(contents, tensors)}
        with open_atomic_path(self._path) as temporary_path:
            try:  # write directly to disk, since an in-memory copy may not fit
                save_file(_clone_shared_tensors(tensors), temporary_path, metadata)
            except SafetensorError as error:
                raise OSError(f"{temporary_path.parent}: {error}") from error
        now = time.perf_counter()
        self._next_save_time = now + min(
            (now - start_time) / MAX_TIME_FRACTION, MAX_INTERVAL_SECONDS
        )
