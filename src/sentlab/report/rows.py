"""Group the runs that differ only by seed into rows."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from statistics import mean, median
from typing import Any

import numpy as np

from ..config.helper_keys import is_helper_key
from ..runs.store.reading import Run
from ..utils.atomic import compute_checksum
from ..utils.nested import flatten_config
from .grouping import group_by_key
from .predictions import read_predictions

# Copies of the shared sections, and settings that change no result.
_IGNORED_KEY_PREFIXES = (
    "model.resolved",
    "model.vectors.",
    "featurizer.vectors.",
    "featurizer.tokenizer.",
    "tokenizer.language",
    "data.source.",
    "threads",
)
_SEED_KEYS = ("seed", "vectors.seed", "featurizer.seed")


def _compute_short_hash(*parts: object) -> str:
    return compute_checksum([str(list(parts)).encode()])[:6]


def _get_settings(run: Run) -> dict[str, Any]:
    """Return the settings of `run` without seeds, plus fingerprints of its code and data."""
    settings = {
        key: value
        for key, value in flatten_config(run.config)
        if not key.startswith(_IGNORED_KEY_PREFIXES)
        and key not in _SEED_KEYS
        and not is_helper_key(key)
    }
    seed = run.config.get("vectors", {}).get("seed")
    is_pinned = seed != run.config["seed"] or f"vectors.seed={seed}" in run.overrides
    fingerprints = run.metrics.get("identity", {})
    return settings | {
        "vectors.seed": seed if is_pinned else None,
        "code": _compute_short_hash(fingerprints.get("sentlab"), fingerprints.get("plugins")),
        "data": _compute_short_hash(fingerprints.get("data"), run.metrics["data"]["fingerprint"]),
    }


def get_finish_time(run: Run) -> float:
    return (run.directory / "metrics.json").stat().st_mtime


@dataclass(eq=False)
class Row:
    """One system's runs on one test set. `make_rows` assigns the names."""

    runs: list[Run]  # one for each seed
    base_name: str = ""  # the `name` option, or else the model's name
    name: str = ""  # the base name, followed by the distinguishing settings
    _decomposed_metrics: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def first_run(self) -> Run:
        return self.runs[0]

    @cached_property
    def settings(self) -> dict[str, Any]:
        return _get_settings(self.first_run)

    @property
    def test_fingerprint(self) -> str:
        return self.first_run.metrics["data"]["test_fingerprint"]

    @property
    def label(self) -> str:
        """Return the name used in the summary table and figures, where a search has one entry."""
        return self.base_name if self.first_run.is_trial else self.name

    @property
    def ranking_group(self) -> tuple[bool, bool]:
        """Return (is pretrained, is transductive). Only rows with equal values are comparable."""
        return self.first_run.is_pretrained, self.first_run.metrics["transductive"]

    @property
    def has_enough_seeds(self) -> bool:
        """Return whether the variance across seeds can be estimated, or is known to be zero."""
        return len(self.runs) > 1 or self.first_run.is_deterministic

    @property
    def seconds(self) -> float | None:
        """Return the median time, since a first run may have compiled kernels."""
        times = [run.seconds for run in self.runs if run.seconds is not None]
        return median(times) if times else None

    @property
    def parameter_count(self) -> int | None:
        """Return the parameter count (of the first fold), or None if it was not recorded."""
        return self.first_run.metrics.get("parameters")

    def decompose_metric(self, metric: str) -> np.ndarray:
        """Decompose `metric` into per-example values of shape (seeds, test examples)."""
        if metric not in self._decomposed_metrics:
            by_seed = [read_predictions(run).decompose_metric(metric) for run in self.runs]
            self._decomposed_metrics[metric] = np.array(by_seed)
        return self._decomposed_metrics[metric]

    def get_scores(self, metric: str, split: str = "test") -> list[float]:
        """Return each seed's `metric` on `split`, or an empty list if any seed lacks it."""
        scores: list[Any] = [(run.metrics[split] or {}).get(metric) for run in self.runs]
        return [] if None in scores else scores

    def compute_mean_score(self, metric: str, split: str = "test") -> float | None:
        return mean(scores) if (scores := self.get_scores(metric, split)) else None


def group_seeds(runs: list[Run]) -> list[Row]:
    """Group `runs` into unnamed rows. For a repeated seed, only the latest run is used."""

    def build_system_key(run: Run) -> str:
        test_fingerprint = run.metrics["data"]["test_fingerprint"]
        return json.dumps([_get_settings(run), test_fingerprint, run.is_trial], sort_keys=True)

    rows = []
    for system_runs in group_by_key(runs, build_system_key):
        by_seed = {run.config["seed"]: run for run in sorted(system_runs, key=get_finish_time)}
        rows.append(Row([by_seed[seed] for seed in sorted(by_seed)]))
    return rows


def find_differing_keys(rows: list[Row]) -> list[str]:
    """List the keys of the settings whose values differ among `rows`."""
    keys = dict.fromkeys(key for row in rows for key in row.settings)
    return [key for key in keys if len({str(row.settings.get(key)) for row in rows}) > 1]
