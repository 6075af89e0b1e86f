"""Convert exceptions into a short error message and an exit status."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import SentlabError, is_out_of_memory
from ..plugins import format_user_traceback


@contextmanager
def exit_on_error() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # as in `sentlab predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except SentlabError as error:
        sys.exit(f"{format_user_traceback(error)}Error: {error}")
    except OSError as error:
        location = f"{error.filename}: " if error.filename else ""
        sys.exit(
            f"{format_user_traceback(error)}Error: {location}{error.strerror or error}. "
            "Check the path, its permissions and the free space."
        )
    except Exception as error:
        if is_out_of_memory(error):
            sys.exit("Error: out of memory. Lower the model's sizes or trainer.batch_size.")
        if traceback_text := format_user_traceback(error):  # raised in plugin code
            sys.exit(f"{traceback_text}{type(error).__name__}: {error}")
        raise
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)
