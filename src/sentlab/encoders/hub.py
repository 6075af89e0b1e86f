"""Read an encoder's files from a directory, or from one commit on the Hugging Face hub."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ..errors import SentlabError
from .settings import REVISIONS


@dataclass(frozen=True)
class Repository:
    name: str  # a hub id or a directory
    commit: str | None = None  # None for a directory

    @classmethod
    def resolve(cls, name: str, revision: str | None = None) -> Self:
        """Resolve `revision` to a commit, so that all files come from the same one."""
        from huggingface_hub import hf_hub_download

        name = Path(name).expanduser().as_posix()
        if Path(name).is_dir():
            return cls(name)
        commits = {key.lower(): commit for key, commit in REVISIONS.items()}  # as the hub matches
        revision = revision or commits.get(name.lower())
        with cls(name).explain_errors():
            return cls(
                name, Path(hf_hub_download(name, "config.json", revision=revision)).parent.name
            )

    def make_error(self, cause: str) -> SentlabError:
        return SentlabError(
            f"Cannot load the encoder {self.name} ({cause}). Set `encoder` to a Hugging Face text "
            "encoder that can be downloaded, or to a directory to which `save_pretrained` has "
            "written both a model and its tokenizer."
        )

    @contextmanager
    def explain_errors(self, prefix: str = "") -> Iterator[None]:
        """Convert any exception: the hub's client and each file format raise their own types."""
        try:
            yield
        except SentlabError:
            raise
        except Exception as error:
            raise self.make_error(prefix + str(error).strip().partition("\n")[0]) from error

    def find_file(self, filename: str) -> Path | None:
        """Return the local path of `filename`, or None if the repository is known to lack it."""
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError

        if self.commit is None:
            path = Path(self.name, filename)
            return path if path.exists() else None
        if self._is_cached_as_absent(filename):
            return None
        try:
            return Path(hf_hub_download(self.name, filename, revision=self.commit))
        except RemoteEntryNotFoundError:
            return None
        except LocalEntryNotFoundError as error:
            raise SentlabError(
                f"Cannot load the encoder {self.name}: the Hugging Face hub cannot be reached, and "
                f"the cache has no record of {filename}, which may change the vectors. Run once "
                "with a connection and without HF_HUB_OFFLINE, or set `encoder` to a directory."
            ) from error

    def _is_cached_as_absent(self, filename: str) -> bool:
        """Consult the commit's cached file list, or else an earlier request's cached result."""
        from huggingface_hub import get_cached_repo_tree, try_to_load_from_cache
        from huggingface_hub.errors import CachedRepoTreeNotFoundError

        with suppress(CachedRepoTreeNotFoundError):
            files = get_cached_repo_tree(self.name, revision=self.commit)
            return all(file.path != filename for file in files)
        # The result is a path, None if unknown, or a sentinel for a file that does not exist.
        result = try_to_load_from_cache(self.name, filename, revision=self.commit)
        return not isinstance(result, str | None)

    def read_json(self, filename: str, required: bool = False) -> Any:
        """Parse `filename`, or return {} if it is absent and not `required`."""
        with self.explain_errors(f"{filename}: "):
            path = self.find_file(filename)
            if required and not path:
                raise self.make_error(f"{filename} is missing")
            return json.loads(path.read_bytes()) if path else {}
