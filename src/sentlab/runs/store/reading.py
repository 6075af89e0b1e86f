"""Find and read run directories."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from ...config.size_overrides import get_effective_config
from ...errors import SentlabError
from ...serialization.migration import migrate_settings
from ...settings import MIN_CONVERGING_PASSES

RUN_FORMAT_VERSION = 3  # the version of the run directory's layout
LOCK_FILE = ".sentlab-lock"  # held while the run is active

# These models have one optimum. The seed affects only a truncated solver.
_DETERMINISTIC_MODELS = ("naive_bayes", "logreg", "svm", "nbsvm")
_DETERMINISTIC_FEATURIZERS = ("binary", "tf", "tfidf", "sentence")


def read_config(directory: Path) -> dict[str, Any]:
    """Read a run's config, migrated to the current format."""
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        return migrate_settings(yaml.load((directory / "config.yaml").read_bytes(), loader))
    except (OSError, yaml.YAMLError, AttributeError, TypeError) as error:
        raise SentlabError(
            f"{directory} has no readable config.yaml. Pass a run directory."
        ) from error


def read_metrics(directory: Path) -> dict[str, Any]:
    try:
        metrics = json.loads((directory / "metrics.json").read_bytes())
    except ValueError as error:
        raise SentlabError(
            f"{directory / 'metrics.json'} is not valid JSON ({error}). Train the run again."
        ) from error
    if metrics["format"] > RUN_FORMAT_VERSION:
        raise SentlabError(
            f"{directory} has run format {metrics['format']}, from a newer sentlab. This version "
            f"reads formats up to {RUN_FORMAT_VERSION}. Upgrade sentlab."
        )
    return metrics


def is_run_directory(directory: Path) -> bool:
    """Return whether this is a run directory; other programs use the same file names."""
    try:
        overrides = json.loads((directory / "overrides.json").read_bytes())
        return isinstance(overrides, list) and {"featurizer", "protocol"} <= set(
            read_config(directory)
        )
    except SentlabError, OSError, ValueError, TypeError:
        return False


def format_dataset_name(config: dict[str, Any]) -> str:
    data = config["data"]
    return data["name"] + (f" ({Path(data['path']).name})" if data["path"] else "")


@dataclass(frozen=True)
class Run:
    """A finished run, or the imported predictions of another system."""

    directory: Path
    config: dict[str, Any]
    metrics: dict[str, Any]
    overrides: list[str]

    @property
    def seconds(self) -> float | None:
        """The duration including cached work, so that it is independent of sweep order."""
        if self.is_imported:
            return None
        seconds = self.metrics["seconds"]
        cached_seconds = self.metrics["seconds_spared_by_cache"]
        excluded_seconds = seconds.get("download", 0) + seconds.get("cache_wait", 0)
        excluded_seconds += self.metrics.get("seconds_compiling", 0)
        return seconds["total"] - excluded_seconds + sum(cached_seconds.values())

    @property
    def is_imported(self) -> bool:
        return "imported" in self.metrics

    @property
    def is_trial(self) -> bool:
        """Whether a search selected its settings."""
        return any(
            override.startswith("search=") and override != "search=null"
            for override in self.overrides
        )

    @property
    def is_pretrained(self) -> bool:
        """Whether the run uses a pretrained model, directly or through a teacher."""
        return self.metrics.get("pretrained", uses_encoder(self.config))  # absent in 0.2.0

    @property
    def is_deterministic(self) -> bool:
        """Whether another seed would give the same predictions."""
        if self.is_imported:
            return self.metrics["imported"]["deterministic"]
        return (
            self.config["model"]["name"] in _DETERMINISTIC_MODELS
            and self.config["featurizer"]["name"] in _DETERMINISTIC_FEATURIZERS
            and not self.config["model"].get("stacking")  # the seed draws its held-out texts
            and self.config["model"].get("max_passes", MIN_CONVERGING_PASSES)
            >= MIN_CONVERGING_PASSES
            and not self.config.get("teacher")  # the seed draws the augmented texts
        )


def uses_encoder(sections: Mapping[str, Any]) -> bool:
    """Return whether a config or a saved model's description names a pretrained encoder."""
    members = sections["model"].get("resolved") or [sections]
    return any(
        _is_pretrained(member[name]) for member in members for name in ("model", "featurizer")
    )


def _is_pretrained(section: Mapping[str, Any]) -> bool:
    """Return whether `section` names a pretrained model. A user's `encoder: bigru` does not."""
    is_model_path = bool(re.search(r"[/\\]", str(section.get("encoder"))))
    return section["name"] in ("transformer", "sentence") or is_model_path


def read_run(directory: Path) -> Run:
    """Read a finished run."""
    if not (is_run_directory(directory) and (directory / "metrics.json").exists()):
        raise SentlabError(
            f"{directory} is not a finished run. Pass a run directory with a metrics.json."
        )
    return _build_run(directory, read_metrics(directory))


def _build_run(directory: Path, metrics: dict[str, Any]) -> Run:
    overrides = json.loads((directory / "overrides.json").read_bytes())
    return Run(
        directory,
        get_effective_config(read_config(directory), metrics.get("large", False)),
        metrics,
        overrides,
    )


def find_run_directories(roots: Iterable[Path]) -> list[Path]:
    """Find the directories of runs, finished or not, and of refitted models."""
    directories = {}
    for root in roots:
        if not root.is_dir():
            raise SentlabError(
                f"{root} is not a directory. Pass a directory that contains runs, such as outputs."
            )
        for name, subdirectories, files in os.walk(root):
            subdirectories.sort()
            if "config.yaml" in files and ("overrides.json" in files or _is_refit(Path(name))):
                directories[Path(name).resolve()] = Path(name)
    return list(directories.values())


def _is_refit(directory: Path) -> bool:
    try:
        return "refit_of" in read_metrics(directory)
    except SentlabError, OSError, KeyError, TypeError:
        return False


def get_unfinished_status(directory: Path) -> str:
    """Return the status of a run without a result: failed, running or stopped."""
    if (directory / "failure.txt").exists():
        return f"failed: {(directory / 'failure.txt').read_text('utf-8').strip()}"
    if (directory / LOCK_FILE).exists():
        try:
            FileLock(directory / LOCK_FILE, blocking=False).acquire().lock.release()
        except Timeout:
            return "running"
        except OSError:  # as in a read-only directory
            return "unfinished"
    return "stopped"


def find_runs(roots: Iterable[Path]) -> tuple[list[Run], dict[Path, str]]:
    """Return the finished runs, and the status of each directory without a result."""
    runs = []
    skipped = {}
    for directory in find_run_directories(roots):
        if not (directory / "metrics.json").exists():
            skipped[directory] = get_unfinished_status(directory)
            continue
        try:
            metrics = read_metrics(directory)
            if "refit_of" in metrics:  # its scores are a copy of that run's
                skipped[directory] = f"refit: of {metrics['refit_of']}, with no test data left"
                continue
            (directory / "predictions.jsonl").stat()
            runs.append(_build_run(directory, metrics))
        except (SentlabError, OSError, ValueError, KeyError, TypeError) as error:
            skipped[directory] = f"unreadable: {error}"
    return runs, skipped
