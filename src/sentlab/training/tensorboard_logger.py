"""Write TensorBoard events."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.histogram.summary_v2 import histogram_pb
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2, summary_v2
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from ..utils.nested import flatten_config


class TensorBoardLogger:
    """Logs hyperparameters as HParams start and end events, and metrics as ordinary scalars.

    `add_hparams` would create a spurious run, and drop columns when runs differ in their keys.
    """

    directory: Path | None = None

    def __init__(self, directory: Path, hyperparameters: Mapping[str, Any]) -> None:
        self.directory = directory
        self._writer = EventFileWriter(str(directory), max_queue_size=1000, flush_secs=5)
        values = {
            key: value if isinstance(value, bool | int | float) else str(value)
            for key, value in flatten_config(hyperparameters)
        }
        self.add_summary(
            summary_v2.hparams_pb(values, trial_id=f"{directory.name} in {directory.parent.name}")
        )

    def add_summary(self, summary: Summary, step: int = 0) -> None:
        self._writer.add_event(Event(wall_time=time.time(), step=step, summary=summary))

    def log_scalars(self, group: str, values: Mapping[str, object], step: int) -> None:
        summary = Summary()
        for name, value in values.items():
            if isinstance(value, float):
                summary.value.add(tag=f"{group}/{name}", simple_value=value)
        self.add_summary(summary, step)

    def log_histogram(self, tag: str, values: np.ndarray, step: int) -> None:
        if self.directory:
            self.add_summary(histogram_pb(tag, values[np.isfinite(values)]), step)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        status = api_pb2.STATUS_FAILURE if exception_type else api_pb2.STATUS_SUCCESS
        session_end = plugin_data_pb2.SessionEndInfo(status=status, end_time_secs=time.time())
        summary_metadata = metadata.create_summary_metadata(
            plugin_data_pb2.HParamsPluginData(session_end_info=session_end)
        )
        summary = Summary()
        summary.value.add(
            tag=metadata.SESSION_END_INFO_TAG,
            metadata=summary_metadata,
            tensor=metadata.NULL_TENSOR,
        )
        self.add_summary(summary)
        self._writer.close()
