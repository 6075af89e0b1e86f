"""Match the rows of a prediction file to a run's test texts."""

import logging
from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path

from ..data.readers.naming_conventions import TEXT_NAMES, normalize_name
from ..data.store import compute_text_digest
from ..errors import SentlabError
from .external_predictions import Columns

log = logging.getLogger(__name__)


def _group_rows_by_key(keys: Sequence[Hashable]) -> dict[Hashable, list[int]]:
    rows = defaultdict(list)
    for row, row_key in enumerate(keys):
        rows[row_key].append(row)
    return dict(rows)


def _find_text_column(columns: Columns, digests: set[int]) -> str | None:
    """Return the column with over half of the test texts, or else one named in `TEXT_NAMES`."""
    match_counts = {
        name: len(digests.intersection(map(compute_text_digest, set(cells))))
        for name, cells in columns.items()
    }
    best_column = max(match_counts, key=match_counts.__getitem__)
    if match_counts[best_column] > len(digests) / 2:
        return best_column
    return next((name for name in columns if normalize_name(name) in TEXT_NAMES), None)


def _match_by_text(cells: list[str], texts: list[str]) -> list[list[int]]:
    """List each text's rows: exact matches or, if there are none, digest matches."""
    by_text = _group_rows_by_key([cell.strip() for cell in cells])
    by_digest = _group_rows_by_key(list(map(compute_text_digest, cells)))
    return [
        by_text.get(text.strip()) or by_digest.get(compute_text_digest(text), []) for text in texts
    ]


def match_rows(
    file: Path, columns: Columns, texts: list[str], ids: list[str | None], in_order: bool
) -> tuple[list[list[int]], str | None]:
    """Return the candidate rows for each test text, and the name of the key column."""
    row_count = len(next(iter(columns.values())))
    key_column = (
        _find_text_column(columns, set(map(compute_text_digest, texts)))
        if len(columns) > 1
        else None
    )
    matches = _match_by_text(columns[key_column], texts) if key_column else [[] for _ in texts]
    is_in_order = row_count == len(texts) and all(row in rows for row, rows in enumerate(matches))
    if in_order:
        if row_count != len(texts):
            raise SentlabError(
                f"{file} has {row_count:,} predictions, but the run has {len(texts):,} test texts. "
                "Predict for each row of the run's test_texts.parquet."
            )
        if all(matches) and not is_in_order:
            raise SentlabError(f"{file} has the test texts in another order. Remove --in-order.")
        return [[row] for row in range(row_count)], key_column

    id_column = next((name for name in columns if normalize_name(name) == "id"), None)
    if not all(matches) and id_column and all(ids) and len(set(ids)) == len(ids):
        by_id = _group_rows_by_key([cell.strip() for cell in columns[id_column]])
        id_matches = [by_id.get(row_id, []) for row_id in ids]
        # Use the ids only if they agree with every match by text.
        if all(
            not rows or set(rows) & set(id_rows)
            for rows, id_rows in zip(matches, id_matches, strict=True)
        ):
            key_column = id_column
            matches = id_matches
    if key_column is None:
        raise SentlabError(
            f"{file} has no column of the test texts, so its rows cannot be matched to them. Add "
            "one or, if its rows follow those of the run's test_texts.parquet, add --in-order"
        )
    if missing_texts := [text for text, rows in zip(texts, matches, strict=True) if not rows]:
        raise SentlabError(
            f"{file}: the column {key_column!r} lacks {len(missing_texts):,} of the "
            f"run's {len(texts):,} test "
            f"texts, such as {missing_texts[0][:80]!r}. Predict for each text of the run's "
            "test_texts.parquet. If the system rewrote them but kept their order, add --in-order"
        )
    if unused_count := row_count - len({row for rows in matches for row in rows}):
        log.info("Not used: %s rows that are not among the test texts", f"{unused_count:,}")
    if is_in_order:
        return [
            [row] for row in range(row_count)
        ], key_column  # row order disambiguates duplicate texts
    return matches, key_column
