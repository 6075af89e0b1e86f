"""The outcomes and exceptions of model checks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from ..errors import SentlabError
from ..plugins import format_user_traceback


class CheckFailedError(SentlabError):
    """A failed check, with the `finding` and its likely `cause`."""

    def __init__(self, finding: str, cause: str = "") -> None:
        super().__init__(f"{finding}\nLikely cause: {cause}" if cause else finding)


class NotApplicable(Exception):
    """Raised to skip a check that does not apply to the model; the message is the reason."""


class Outcome(NamedTuple):
    check_name: str
    status: Literal["ok", "FAILED", "skipped"]
    message: str = ""


@contextmanager
def wrap_check_errors(cause: str = "") -> Iterator[None]:
    """Re-raise any exception as `CheckFailedError`, with the user's traceback frames."""
    try:
        yield
    except CheckFailedError, NotApplicable:
        raise
    except Exception as error:
        type_prefix = "" if isinstance(error, SentlabError) else f"{type(error).__name__}: "
        message_text = str(error).partition(" If it is your own,")[0]
        raise CheckFailedError(
            f"{format_user_traceback(error)}{type_prefix}{message_text}", cause
        ) from error
