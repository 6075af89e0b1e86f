"""Decode the bytes of a file or a pipe into lines of text."""

import codecs
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from ...errors import SentlabError

MAX_TEXT_LENGTH = 1_000_000  # characters; a long review has about 10,000
MAX_LINE_LENGTH = 8 * MAX_TEXT_LENGTH  # allows for other columns and escape sequences
READ_BLOCK_BYTES = 1 << 16  # the size of a pipe buffer
MIN_ENCODING_CONFIDENCE = 0.01  # chardet scores two Chinese characters at about 0.03

_CONTROL_CHARACTER = re.compile("[\0-\b\x0e-\x1f\ufeff]")  # as in UTF-16, ISO-2022 and binary files

LineIteratorFactory = Callable[[], Iterator[str]]  # each call restarts at the first line


def make_text_length_error(location: str) -> SentlabError:
    return SentlabError(
        f"{location}: a text is longer than the limit of {MAX_TEXT_LENGTH:,} characters. Check for "
        "an unclosed quote, or shorten the text."
    )


def _detect_block_encoding(block: bytes, location: str) -> str:
    with suppress(UnicodeDecodeError):  # fast path: importing chardet takes 0.1 s
        if not _CONTROL_CHARACTER.search(block.decode()):
            return "ascii" if block.isascii() else "utf-8"

    import chardet

    # A superset, such as cp1252 for Latin-1, also decodes the characters of later blocks.
    detection = chardet.detect(block, compat_names=False, prefer_superset=not block.isascii())
    if detection["encoding"] is None:
        raise SentlabError(f"{location} is not text. Save it as CSV, JSON lines, Parquet or .xlsx.")
    if detection["confidence"] < MIN_ENCODING_CONFIDENCE:
        raise SentlabError(
            f"The encoding of {location} is unclear (best match: {detection['encoding']}); the "
            "file may contain invalid bytes. Set it explicitly, as in data.encoding=utf-8 or "
            "data.encoding=gbk (for predict: --encoding gbk)."
        )
    return detection["encoding"]


def _pair_with_encoding(blocks: Iterable[bytes], location: str) -> Iterator[tuple[bytes, str]]:
    """Yield each block with its detected encoding.

    After ASCII is detected, the first non-ASCII block triggers detection again.
    """
    encoding = None
    for block in blocks:
        if encoding is None or (encoding == "ascii" and not block.isascii()):
            encoding = _detect_block_encoding(block, location)
        yield block, encoding


def detect_encoding(blocks: Iterable[bytes], location: str) -> str:
    encodings = (encoding for _, encoding in _pair_with_encoding(blocks, location))
    return next((encoding for encoding in encodings if encoding != "ascii"), "ascii")


def read_byte_blocks(stream: io.BufferedIOBase) -> Iterator[bytes]:
    """Yield blocks from `stream` as they arrive, never splitting a multibyte character."""
    while block := stream.read1(READ_BLOCK_BYTES):
        while not block[-4:].isascii() and b"\n" not in block[-4:] and len(block) < MAX_LINE_LENGTH:
            if not (remainder := stream.readline(READ_BLOCK_BYTES)):
                break
            block += remainder
        yield block


def read_file_lines(file: Path, encoding: str, location: str) -> Iterator[str]:
    """Yield the lines of `file`.

    Invalid bytes become U+FFFD and are counted later. U+0085 is not a line terminator.
    """
    with file.open(encoding=encoding, errors="replace") as stream:
        try:
            for line_number, line in enumerate(
                iter(partial(stream.readline, MAX_LINE_LENGTH), ""), 1
            ):
                if len(line) == MAX_LINE_LENGTH:
                    raise make_text_length_error(f"{location}, line {line_number}")
                yield line
        except UnicodeError as error:
            raise _make_encoding_error(location, encoding) from error


def _make_encoding_error(location: str, encoding: str) -> SentlabError:
    return SentlabError(
        f"{location} is not text in {encoding}. Remove data.encoding (for predict: --encoding) to "
        "detect the encoding automatically."
    )


def _decode_blocks(blocks: Iterable[tuple[bytes, str]], location: str) -> Iterator[tuple[str, str]]:
    current_encoding = "ascii"
    decoder = codecs.getincrementaldecoder(current_encoding)("replace")
    for block, encoding in blocks:
        if encoding != current_encoding:
            current_encoding = encoding
            decoder = codecs.getincrementaldecoder(encoding)("replace")
        try:
            yield decoder.decode(block), encoding
        except UnicodeError as error:
            raise _make_encoding_error(location, encoding) from error
    yield decoder.decode(b"", final=True), current_encoding


def read_stream_lines(
    stream: io.BufferedIOBase,
    encoding: str | None,
    location: str,
    on_encoding: Callable[[str], object],
) -> Iterator[list[str]]:
    """Yield the lines of `stream`, in batches of those that are available.

    `on_encoding` is called with each detected encoding.
    """
    blocks = read_byte_blocks(stream)
    pairs = (
        ((block, encoding) for block in blocks)
        if encoding
        else _pair_with_encoding(blocks, location)
    )
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    reported_encoding = encoding
    partial_line = ""
    for text, block_encoding in _decode_blocks(pairs, location):
        if text and block_encoding != reported_encoding:
            reported_encoding = block_encoding
            on_encoding(block_encoding)
        *lines, partial_line = (partial_line + newlines.decode(text)).split("\n")
        if len(partial_line) > MAX_TEXT_LENGTH:
            raise make_text_length_error(location)
        yield lines
    if partial_line := partial_line + newlines.decode("", final=True):
        yield [partial_line.removesuffix("\n")]
