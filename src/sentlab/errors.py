"""The user-facing exception, and helpers that format its messages."""

from collections.abc import Iterable
from difflib import get_close_matches


class SentlabError(Exception):
    """An error in the input or settings. The message names the cause and the remedy."""


def is_out_of_memory(error: Exception) -> bool:
    """Detect an OOM error. PyTorch raises RuntimeError, with a device-specific message."""
    message_fragments = ("allocate memory", "out of memory")
    return isinstance(error, MemoryError) or any(word in str(error) for word in message_fragments)


def format_names(names: Iterable[object], max_count: int = 12) -> str:
    """Quote, truncate and join the first `max_count` of `names`."""
    quoted_names = [repr(str(name)[:40]) for name in names]
    return ", ".join(quoted_names[:max_count]) + (
        f" and {len(quoted_names) - max_count:,} more" if quoted_names[max_count:] else ""
    )


def format_suggestion(name: str, known_names: Iterable[str]) -> str:
    matches = get_close_matches(name, list(known_names), n=1)
    return f" Did you mean {matches[0]}?" if matches else ""


def make_mismatch_error(
    model: str, featurizer: str, compatible_featurizers: Iterable[str]
) -> SentlabError:
    return SentlabError(
        f"model={model} cannot read featurizer={featurizer}. It works with: "
        f"{', '.join(compatible_featurizers)}."
    )
