"""Select the rows to label next by margin-based uncertainty sampling."""

import numpy as np

from ..data.deduplication import find_unique_indices
from ..data.readers.records import Record
from ..evaluation.predictions import Decisions
from ..evaluation.thresholds import PROBABILITY_DECIMALS
from ..text.encoding import to_arrow


def _compute_margins(decisions: Decisions) -> np.ndarray:
    """Return the difference between the two largest probabilities (Scheffer et al. 2001)."""
    sorted_probabilities = np.sort(decisions.probabilities.round(PROBABILITY_DECIMALS), 1)
    return sorted_probabilities[:, -1] - sorted_probabilities[:, -2]


def _add_location(record: Record, keep_columns: bool) -> Record:
    """Prepend the columns file and row. Input columns with those names get the prefix input_."""
    location: dict[str, object] = {"file": record.file, "row": record.row}
    cells = record.cells if keep_columns and record.cells else {"text": record.text}
    renamed_cells = {
        f"input_{name}" if name in location else name: cell for name, cell in cells.items()
    }
    return record._replace(cells=location | renamed_cells)


class UncertaintySampler:
    """Retains the `size` records with the lowest margins, without duplicates or near-duplicates."""

    decisions: Decisions  # aligned with `records`; unset while that is empty

    def __init__(self, max_count: int) -> None:
        self.max_count = max_count
        self.records: list[Record] = []  # by ascending margin

    def add_records(self, records: list[Record], decisions: Decisions) -> None:
        max_margin = (
            _compute_margins(self.decisions)[-1] if len(self.records) == self.max_count else np.inf
        )
        low_margin_rows = np.flatnonzero(_compute_margins(decisions) < max_margin)
        candidate_rows = [row for row in low_margin_rows.tolist() if records[row].text.strip()]
        if not candidate_rows:
            return
        decisions = decisions.take(candidate_rows)
        if self.records:
            decisions = Decisions(*map(np.concatenate, zip(self.decisions, decisions, strict=True)))
        records = self.records + [records[row] for row in candidate_rows]
        ranked_rows = _compute_margins(decisions).argsort(kind="stable")
        unique_indices = find_unique_indices(to_arrow([records[row].text for row in ranked_rows]))
        selected_rows = ranked_rows[unique_indices[: self.max_count]].tolist()
        self.records = [records[row] for row in selected_rows]
        self.decisions = decisions.take(selected_rows)

    def get_records_with_locations(self, keep_columns: bool) -> list[Record]:
        """Return the selected records, with their file and row number as additional columns."""
        return [_add_location(record, keep_columns) for record in self.records]
