"""The packed file: a signature, a checksum, a JSON index, and compressed streams.

It holds the files of a model directory. Reading it runs no code, and takes bounded memory.
"""

import math
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, NonNegativeInt, TypeAdapter

from ...errors import SentlabError
from ...pipelines.base import Files, serialize_arrays
from ...utils.atomic import compute_checksum
from .quantization import QuantizedArray

SIGNATURE = b"\x89sentlab\r\n"  # detects newline and encoding conversion
PACK_FORMAT_VERSION = 2  # a format 1 reader would ignore truncated fingerprints
CHECKSUM_BYTES = 32
# The unpacked size is limited to MAX_EXPANSION_RATIO * the packed size + MAX_EXTRA_BYTES.
MAX_EXPANSION_RATIO = 100
MAX_EXTRA_BYTES = 256 << 20

PackedArrays = Mapping[str, np.ndarray | QuantizedArray]
PackContents = Mapping[
    str, bytes | PackedArrays
]  # by file name; arrays represent a safetensors file
DtypeName = Literal[
    "bool", "float16", "float32", "float64",
    "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
]  # fmt: skip


class StreamHeader(BaseModel):
    """An entry of the index: one plain file, or one array of a safetensors file."""

    file: str
    array: str | None = None
    length: NonNegativeInt = 0  # in bytes, compressed
    shape: list[NonNegativeInt]
    dtype: DtypeName
    coding: Literal["plain", "differences", "steps"] = "plain"
    width: Literal[1, 2, 4, 8]  # bytes per stored value
    step: float = 0
    fine_rows: NonNegativeInt = 0


_INDEX_ADAPTER = TypeAdapter(list[StreamHeader])


def _compress_array(values: np.ndarray) -> bytes:
    """Byte-shuffle `values` (all first bytes, then all second bytes, ...), and compress them."""
    byte_planes = values.reshape(-1, 1).view(np.uint8).T.tobytes()
    # LZ77 matching suits text. For weights it is slower and worse than run-length encoding.
    strategies = [zlib.Z_RLE] + [zlib.Z_DEFAULT_STRATEGY] * (len(byte_planes) < 2 << 20)
    compressors = (zlib.compressobj(strategy=strategy) for strategy in strategies)
    return min(
        (compressor.compress(byte_planes) + compressor.flush() for compressor in compressors),
        key=len,
    )


def _encode_stream(
    file: str, name: str | None, array: np.ndarray | QuantizedArray
) -> tuple[StreamHeader, bytes]:
    fields: dict[str, object]
    if isinstance(array, QuantizedArray):
        values = (array.codes << 1) ^ (array.codes >> 31)  # zigzag: 0, -1, 1, -2 -> 0, 1, 2, 3
        values = values.astype(np.min_scalar_type(values.max()))
        fields = {"coding": "steps", "step": array.step, "fine_rows": array.fine_rows}
    elif array.ndim == 1 and array.dtype.kind in "iu" and (array[1:] >= array[:-1]).all():
        values = np.diff(array, prepend=array.dtype.type(0))
        fields = {"coding": "differences"}
    else:
        values = np.asarray(array, order="C")
        fields = {}
    data = _compress_array(values)
    fields |= {"shape": values.shape, "dtype": str(array.dtype), "width": values.itemsize}
    return StreamHeader.model_validate(
        {"file": file, "array": name, "length": len(data), **fields}
    ), data


def _decode_stream(stream: StreamHeader, data: bytes) -> np.ndarray:
    count = math.prod(stream.shape)
    byte_planes = zlib.decompressobj().decompress(data, count * stream.width + 1)
    raw = np.frombuffer(byte_planes, np.uint8).reshape(stream.width, count).T.copy()
    if stream.coding == "steps":
        values = raw.view(f"u{stream.width}").reshape(stream.shape).astype(np.int32)
        codes = (values >> 1) ^ -(values & 1)
        return QuantizedArray(codes, stream.dtype, stream.step, stream.fine_rows).dequantize()
    array: np.ndarray = raw.view(stream.dtype).reshape(stream.shape)
    return array.cumsum(dtype=array.dtype) if stream.coding == "differences" else array


def serialize_files(contents: PackContents) -> Files:
    """Dequantize `contents`, and serialize them as the files of a model directory."""

    def dequantize_array(array: np.ndarray | QuantizedArray) -> np.ndarray:
        return array.dequantize() if isinstance(array, QuantizedArray) else array

    return {
        file: content
        if isinstance(content, bytes)
        else serialize_arrays({name: dequantize_array(array) for name, array in content.items()})
        for file, content in contents.items()
    }


def serialize_pack(contents: PackContents) -> bytes:
    encoded = []
    for file, content in sorted(contents.items()):
        if content and not isinstance(content, bytes):
            encoded += [_encode_stream(file, name, content[name]) for name in sorted(content)]
        else:
            encoded.append(
                _encode_stream(file, None, np.frombuffer(serialize_files({"": content})[""], "u1"))
            )
    index = _INDEX_ADAPTER.dump_json([stream for stream, _ in encoded], exclude_defaults=True)
    body = b"".join([b"%d\n" % PACK_FORMAT_VERSION, index, b"\n", *(data for _, data in encoded)])
    return SIGNATURE + compute_checksum([body]).encode() + body


def is_pack(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return stream.read(len(SIGNATURE)) == SIGNATURE


def _unpack_streams(index: bytes, data: bytes) -> Files:
    streams = _INDEX_ADAPTER.validate_json(index)
    size = sum(
        math.prod(stream.shape) * max(stream.width, np.dtype(stream.dtype).itemsize)
        for stream in streams
    )
    if size > MAX_EXPANSION_RATIO * len(data) + MAX_EXTRA_BYTES:
        raise ValueError(f"it declares {size:,} unpacked bytes, far more than its size allows")
    files: Files = {}
    arrays: dict[str, dict[str, np.ndarray]] = {}
    start = 0
    for stream in streams:
        array = _decode_stream(stream, data[start : start + stream.length])
        start += stream.length
        if stream.array is None:
            files[stream.file] = array.tobytes()
        else:
            arrays.setdefault(stream.file, {})[stream.array] = array
    return files | serialize_files(arrays)


def read_pack(file: Path) -> Files:
    """Validate and unpack a `file` that holds the output of `serialize_pack`."""
    if not is_pack(file):
        raise SentlabError(
            f"{file} is not a packed model, or is damaged. Pass a run directory, or a file from "
            "sentlab export RUN --pack FILE."
        )
    content = file.read_bytes()
    start = len(SIGNATURE) + CHECKSUM_BYTES
    try:
        if (
            content[len(SIGNATURE) : start]
            != compute_checksum([memoryview(content)[start:]]).encode()
        ):
            raise ValueError("its checksum does not match")
        version, _, body = content[start:].partition(b"\n")
        if int(version) > PACK_FORMAT_VERSION:
            raise SentlabError(f"{file} was packed by a newer sentlab. Upgrade sentlab.")
        index, _, data = body.partition(b"\n")
        return _unpack_streams(index, data)
    except (ValueError, TypeError, OverflowError, zlib.error) as error:
        cause = str(error).partition("\n")[0][:100]
        raise SentlabError(
            f"{file} is damaged or incomplete ({cause}). Copy it again, or pack the model again."
        ) from error
