"""`sentlab cache`: show the disk usage of the cache, or clear it."""

import argparse
from collections import Counter

from tqdm import tqdm

from ..report.table_formats import Table
from ..utils.cache_eviction import get_size_limit, iter_entries
from ..utils.locations import get_cache_root

_STAGE_DESCRIPTIONS = {
    "read": "datasets' texts and labels",
    "copies": "which texts are near-copies",
    "tokenize": "token ids",
    "pretrain": "word vectors",
    "encode": "texts' vectors",
    "lists": "texts passed from Python",
}


def _format_size(n_bytes: int) -> str:
    return tqdm.format_sizeof(n_bytes, "B") if n_bytes >= 1000 else f"{n_bytes}B"


def _print_cache_usage() -> None:
    counts: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for entry in iter_entries():
        counts[entry.stage] += 1
        sizes[entry.stage] += entry.size
    rows = [
        [stage, _STAGE_DESCRIPTIONS.get(stage, ""), f"{counts[stage]:,}", _format_size(size)]
        for stage, size in sizes.most_common()
    ]
    notes = [
        f"{_format_size(sizes.total())} in all. SENTLAB_CACHE_LIMIT is "
        f"{_format_size(get_size_limit())}."
    ]
    downloads = get_cache_root() / "downloads"
    if download_bytes := sum(
        file.stat().st_size for file in downloads.rglob("*") if file.is_file()
    ):
        notes.append(
            f"{downloads} holds another {_format_size(download_bytes)}, which "
            "sentlab never removes."
        )
    header = ["folder", "holds", "entries", "size"]
    print(
        Table(
            f"The cache: {get_cache_root()}", header, rows, notes, text_column_count=2
        ).format_plain_text()
    )


def _clear_cache() -> None:
    freed_bytes = 0
    in_use_bytes = 0
    for entry in list(iter_entries()):
        if entry.remove():
            freed_bytes += entry.size
        else:
            in_use_bytes += entry.size
    print(
        f"Removed {_format_size(freed_bytes)}."
        + (f" Kept {_format_size(in_use_bytes)} that is in use." if in_use_bytes else "")
    )


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("sentlab cache", description="Show or clear the cache.")
    parser.add_argument("action", nargs="?", choices=["show", "clear"], default="show")
    if parser.parse_args(arguments).action == "clear":
        _clear_cache()
    _print_cache_usage()
