"""Lock a run directory, and track its completed folds."""

import json
import logging
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from ...config.user_configs import SNAPSHOT_DIRECTORY_NAME, read_user_configs
from ...errors import SentlabError
from ...plugins import collect_plugin_files, get_copied_plugin_options, requested_plugins
from ...utils.atomic import TEMPORARY_SUFFIX, compute_file_checksum, write_atomically, write_json
from ...utils.cache import compute_fingerprint
from ...utils.output_directory import OUTPUT_MANIFEST, OutputDirectory
from ...utils.progress import use_log_level
from .python_data import save_python_data
from .reading import LOCK_FILE, is_run_directory, read_config

log = logging.getLogger(__name__)

RUN_FILE_NAMES = (
    *("config.yaml", "overrides.json", "train.log", "failure.txt", "checkpoints", "plugins"),
    *("model", "predictions.jsonl", "test_texts.parquet", "metrics.json", "ensemble.json"),
    *("selected_features.json", "projector", "projector_config.pbtxt"),
    *("validation_predictions.jsonl", "encoder.json"),
)
_CONFLICT_HINT = "choose another directory with hydra.run.dir=DIRECTORY"


def write_config(file: Path, config: Mapping[str, object]) -> None:
    dumper: type[yaml.SafeDumper] = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    write_atomically(file, yaml.dump(config, Dumper=dumper, allow_unicode=True, sort_keys=False))


class RunDirectory(OutputDirectory):
    """The output directory of one run. It may also contain the user's files."""

    def __init__(self, path: Path, remedy: str = _CONFLICT_HINT) -> None:
        super().__init__(path, remedy)
        self.checkpoints = path / "checkpoints"
        if (
            is_run_directory(path) and not (path / OUTPUT_MANIFEST).exists()
        ):  # format 1 has no manifest
            self.manifest = {name: None for name in RUN_FILE_NAMES if (path / name).exists()}

    def claim_path(self, name: str) -> Path:
        """Register the file or subdirectory `name` in the manifest, and return its path."""
        if name not in self.manifest:
            self.reserve_names(name)
        return self.path / name

    def write_settings(self, config: Mapping[str, Any], overrides: Sequence[str]) -> None:
        self.reserve_names("overrides.json", "config.yaml")
        write_json(self.claim_path("overrides.json"), list(overrides), None)
        write_config(self.claim_path("config.yaml"), config)
        for name, content in read_user_configs(overrides).items():
            write_atomically(self.claim_path(SNAPSHOT_DIRECTORY_NAME) / name, content)

    def record_failure(self, error: Exception) -> None:
        write_atomically(self.claim_path("failure.txt"), f"{error or type(error).__name__}\n")

    def _list_checkpoints(self) -> list[Path]:
        if "checkpoints" not in self.manifest:
            return []
        candidates = self.checkpoints.glob("fold*")
        return [
            path
            for path in candidates
            if re.fullmatch(r"fold\d+(\.validation)?(\.jsonl?)?", path.name)
        ]

    def discard_checkpoints(self) -> None:
        for path in self._list_checkpoints():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        for name in ("identity.json", "data.txt"):  # format 1 used data.txt
            (self.checkpoints / name).unlink(missing_ok=True)
        with suppress(OSError):
            self.checkpoints.rmdir()

    def prepare_run(self, config: Mapping[str, Any], overrides: Sequence[str] | None) -> None:
        """Validate and initialize the directory. `overrides` is None when resuming."""
        self.check_conflicts(
            name for name in RUN_FILE_NAMES if overrides is not None or name != "config.yaml"
        )
        if (self.path / "metrics.json").exists():
            raise SentlabError(f"{self.path} holds a finished run. Please {self.remedy}.")
        if (
            self._list_checkpoints()
            and read_config(self.path) | {"device": config["device"]} != config
        ):
            raise SentlabError(
                f"{self.path} holds other work: checkpoints of a run with a different config. "
                f"Finish that run with {shlex.quote(f'resume={self.path}')}, or {self.remedy}."
            )
        if overrides is not None:
            self.write_settings(config, overrides)
            save_python_data(config["data"], self)
        (self.path / "failure.txt").unlink(missing_ok=True)
        subdirectories = [self.path / name for name in self.manifest]
        temporary_paths = [
            temporary_path
            for directory in subdirectories
            for temporary_path in directory.rglob(f"*{TEMPORARY_SUFFIX}")
        ]
        for temporary_path in (*temporary_paths, *self.path.glob(f"*{TEMPORARY_SUFFIX}")):
            temporary_path.unlink()

    def check_fingerprint(self, run_fingerprint: Mapping[str, Any]) -> None:
        """Reuse checkpoints only if their code and data fingerprints are unchanged."""
        fingerprint_file = self.claim_path("checkpoints") / "identity.json"
        if self._list_checkpoints():
            previous = run_fingerprint | {"sentlab": None}  # type: ignore[operator]
            with suppress(FileNotFoundError, ValueError):
                previous = json.loads(fingerprint_file.read_bytes())
            if previous["plugins"] != run_fingerprint["plugins"]:
                options = get_copied_plugin_options(self.path)
                command = ["sentlab", "train", *options, f"resume={self.path}"]
                raise SentlabError(
                    f"The plugin has changed since {self.path} was started. Start a new run, or "
                    f"resume with the run's copy of the plugin: {shlex.join(command)}"
                )
            if previous["data"] != run_fingerprint["data"]:
                raise SentlabError(
                    f"The data has changed since {self.path} was started, or its teacher or "
                    "starting model has. Start a new run."
                )
            if previous["sentlab"] != run_fingerprint["sentlab"]:
                log.info("sentlab's code has changed since this run stopped, so it starts again.")
                self.discard_checkpoints()
        write_json(fingerprint_file, run_fingerprint)
        if files := collect_plugin_files():
            for name, content in files.items():
                write_atomically(self.claim_path("plugins") / name, content)
            names = [Path(plugin).name for plugin in requested_plugins]
            write_json(self.claim_path("plugins") / "named.json", names)

    def _compute_checksums(self, names: Sequence[str]) -> list[str]:
        paths = [self.path / name for name in names]
        file_lists = (sorted(path.rglob("*")) if path.is_dir() else [path] for path in paths)
        files = chain.from_iterable(file_lists)
        return [compute_file_checksum(file) for file in files if file.is_file()]

    def save_fold_result(
        self, fold_number: int, result: dict[str, Any], output_names: Sequence[str]
    ) -> None:
        """Save a fold's `result`, with a checksum that covers its `output_names`."""
        digest = compute_fingerprint(result, self._compute_checksums(output_names))
        record = {"result": result, "outputs": list(output_names), "seal": digest}
        write_json(self.checkpoints / f"fold{fold_number}.json", record)

    def load_fold_result(self, fold_number: int) -> dict[str, Any] | None:
        """Return a fold's result, if it and every file that the fold wrote match the checksum."""
        file = self.checkpoints / f"fold{fold_number}.json"
        if not file.exists():
            return None
        with suppress(ValueError, KeyError, TypeError):
            record = json.loads(file.read_bytes())
            if record["seal"] == compute_fingerprint(
                record["result"], self._compute_checksums(record["outputs"])
            ):
                return record["result"]
        log.info("The files of fold %d are damaged, so they are made again.", fold_number)
        return None


@contextmanager
def _log_to_file(file: Path) -> Iterator[None]:
    logger = logging.getLogger("sentlab")
    handler = logging.FileHandler(file, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logger.addHandler(handler)
    try:
        with use_log_level(logging.INFO):
            yield
    finally:
        logger.removeHandler(handler)
        handler.close()


@contextmanager
def lock_run_directory(
    path: Path,
    config: Mapping[str, Any],
    overrides: Sequence[str] | None,
    remedy: str = _CONFLICT_HINT,
) -> Iterator[RunDirectory]:
    """Lock `path` for one run, log to its train.log, and record any error in failure.txt."""
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / LOCK_FILE, blocking=False).acquire()
    except Timeout:
        raise SentlabError(
            f"Another run is using {path}. Wait for it to finish, or choose another directory."
        ) from None
    with lock:
        directory = RunDirectory(path, remedy)
        directory.prepare_run(config, overrides)
        with _log_to_file(directory.claim_path("train.log")):
            try:
                yield directory
            except Exception as error:
                directory.record_failure(error)
                raise
        directory.discard_checkpoints()
