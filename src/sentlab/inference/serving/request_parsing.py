"""Read and validate request bodies. Error messages never echo request content."""

import asyncio
import json
from collections.abc import Callable

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

MAX_BODY_BYTES = 5_000_000
MAX_TEXTS = 10_000
MAX_CHARACTERS = 100_000
MAX_EXPLAINED_CHARACTERS = 20_000
BODY_TIMEOUT_SECONDS = 30

_EXAMPLE_BODIES = {"texts": '{"texts": ["a fine film"]}', "text": '{"text": "a fine film"}'}


def _make_size_error() -> HTTPException:
    return HTTPException(413, f"The body is over the limit of {MAX_BODY_BYTES:,} bytes.")


async def read_body(request: Request, reserve_bytes: Callable[[int], None]) -> bytearray:
    """Read a JSON request's body, and call `reserve_bytes` with the size of each chunk."""
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise _make_size_error()
    # A cross-origin request with this content type needs a CORS preflight, which always fails here.
    if request.headers.get("content-type", "").split(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "Send JSON, with the header Content-Type: application/json.")
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
            async for chunk in request.stream():
                if len(body) + len(chunk) > MAX_BODY_BYTES:
                    raise _make_size_error()
                reserve_bytes(len(chunk))
                body += chunk
    except TimeoutError, ClientDisconnect:
        raise HTTPException(
            408, f"The body did not arrive in {BODY_TIMEOUT_SECONDS} seconds."
        ) from None
    return body


def _parse_field(body: bytearray, name: str) -> object:
    try:
        fields = json.loads(body)
    except json.JSONDecodeError as error:
        location = f"line {error.lineno}, column {error.colno}"
        raise HTTPException(400, f"The body is not valid JSON: {error.msg} ({location}).") from None
    except UnicodeDecodeError:
        raise HTTPException(400, "The body is not valid UTF-8, as JSON must be.") from None
    except RecursionError, ValueError:
        raise HTTPException(
            400, "The JSON is nested too deeply, or a number is too long."
        ) from None
    if not isinstance(fields, dict) or list(fields) != [name]:
        raise HTTPException(
            422, f"Send an object with the one field {name}: {_EXAMPLE_BODIES[name]}"
        )
    return fields[name]


def _validate_text(text: object, name: str, max_length: int) -> str:
    if not isinstance(text, str):
        raise HTTPException(422, f"{name} is not a string.")
    if len(text) > max_length:
        raise HTTPException(
            413, f"{name} has {len(text):,} characters. The limit is {max_length:,}."
        )
    return text


def parse_texts(body: bytearray) -> list[str]:
    """Return the validated "texts" field of a /predict request."""
    texts = _parse_field(body, "texts")
    if not isinstance(texts, list):
        raise HTTPException(422, f"texts must be a list of strings: {_EXAMPLE_BODIES['texts']}")
    if len(texts) > MAX_TEXTS:
        raise HTTPException(413, f"texts has {len(texts):,} items. The limit is {MAX_TEXTS:,}.")
    return [
        _validate_text(text, f"texts[{index}]", MAX_CHARACTERS) for index, text in enumerate(texts)
    ]


def parse_text(body: bytearray) -> str:
    """Return the validated "text" field of an /explain request."""
    return _validate_text(_parse_field(body, "text"), "text", MAX_EXPLAINED_CHARACTERS)
