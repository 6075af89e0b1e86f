"""Dense gradients for embedding tables, with a record of the rows that a step reads.

Coalescing a sparse gradient waits for the device, so an accelerator's step takes a dense gradient,
and its optimizer uses the record to skip the unused rows.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor, nn

type UsedRows = dict[Tensor, list[Tensor]]  # for each parameter, the indices of each lookup

_used_rows: ContextVar[UsedRows | None] = ContextVar("used_rows", default=None)


@contextmanager
def record_used_rows() -> Iterator[UsedRows]:
    """Make lookups give dense gradients, and collect their indices."""
    used_rows: UsedRows = {}
    with _used_rows.set(used_rows):
        yield used_rows


def register_lookup(table: Tensor, indices: Tensor) -> bool:
    """Record that `table[indices]` is read, and return whether its gradient should be sparse.

    Only a parameter gets a sparse gradient, since few operations accept one.
    """
    if not isinstance(table, nn.Parameter):
        return False
    if (used_rows := _used_rows.get()) is None:
        return True
    used_rows.setdefault(table, []).append(indices)
    return False
