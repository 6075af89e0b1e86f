"""The ASGI application: routes, middleware and error responses."""

import json
import logging
import traceback
from collections.abc import Awaitable, Callable, Collection
from importlib.resources import files
from string import Template

import yaml
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from ... import __version__
from ...errors import SentlabError
from ...evaluation.metrics import Label
from ...evaluation.predictions import Prediction
from ...utils.threads import use_threads
from ..trained import TrainedModel
from . import request_parsing
from .queues import RequestBatcher, RequestLimiter, WorkerThread

log = logging.getLogger(__name__)

MAX_PREDICT_REQUESTS = 1024  # concurrent requests
MAX_EXPLAIN_REQUESTS = 32
MAX_PENDING_BYTES = 200_000_000  # total size of the request bodies, per endpoint

_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "style-src 'unsafe-inline'; img-src data:; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
# Each script has its own tokenizer code path, and Chinese loads a dictionary.
_WARMUP_TEXTS = ["It wasn't bad,<br />7/10 :)", "房间很干净。", "بۇ كىنو ياخشى", "good", ""]

Endpoint = Callable[[Request], Awaitable[Response]]


class JSONApiResponse(JSONResponse):
    def render(self, content: object) -> bytes:
        # JSON allows lone surrogates, which UTF-8 cannot encode.
        return json.dumps(content, ensure_ascii=False, allow_nan=False).encode(errors="replace")


class AllowedHostsMiddleware:
    """Rejects requests whose Host header is not in `names`.

    This prevents DNS rebinding, where a site resolves its name to 127.0.0.1 to read a local server.
    """

    def __init__(self, app: ASGIApp, allowed_hosts: Collection[str]) -> None:
        self.app = app
        self.allowed_hosts = {name.lower().strip("[]") for name in allowed_hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            host = dict(scope["headers"]).get(b"host", b"localhost").decode("latin-1").lower()
            name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
            if name not in self.allowed_hosts:
                message = "Unknown Host header. Use localhost, or serve with --allow-host NAME."
                return await JSONApiResponse({"error": message}, 403)(scope, receive, send)
        return await self.app(scope, receive, send)


async def _build_error_response(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return JSONApiResponse({"error": error.detail}, error.status_code, error.headers)


def _make_guarded_endpoint(
    handler: Callable[[bytearray], Awaitable[object]], max_requests: int
) -> Endpoint:
    """Limit `handler` to `max_requests` concurrent requests, and log its errors without texts."""
    limiter = RequestLimiter(max_requests, MAX_PENDING_BYTES)

    async def handle_request(request: Request) -> Response:
        with limiter.admit_request() as reserve_bytes:
            body = await request_parsing.read_body(request, reserve_bytes)
            try:
                return JSONApiResponse(await handler(body))
            except HTTPException:
                raise
            except SentlabError as error:
                raise HTTPException(422, str(error)) from None
            except Exception as error:  # its message may contain request text
                stack_trace = "".join(traceback.format_tb(error.__traceback__))
                log.error("The model failed with %s:\n%s", type(error).__name__, stack_trace)
                raise HTTPException(500, "The model failed. See the server's log.") from None

    return handle_request


def _make_static_endpoint(content: bytes, media_type: str) -> Endpoint:
    async def handle_request(request: Request) -> Response:
        return Response(content, headers=_PAGE_HEADERS, media_type=media_type)

    return handle_request


def _read_resource(name: str) -> bytes:
    return files(__package__).joinpath(name).read_bytes()


def _build_openapi_spec(classes: list[Label]) -> bytes:
    template = Template(_read_resource("openapi.yaml").decode())
    spec = yaml.safe_load(template.safe_substitute(vars(request_parsing), version=__version__))
    spec["components"]["schemas"]["Label"]["enum"] = classes
    return json.dumps(spec, indent=2).encode()


def make_app(
    model: TrainedModel, allowed_hosts: Collection[str] | None, thread_count: int
) -> Starlette:
    """Warm up `model` and build the application. `allowed_hosts=None` accepts any host."""
    with use_threads(thread_count):
        model.predict(_WARMUP_TEXTS)
        model.explain(_WARMUP_TEXTS[0])
    batcher = RequestBatcher(model.predict, WorkerThread(thread_count))
    explain_worker = WorkerThread(
        thread_count
    )  # a separate thread, since an explanation can take seconds

    def stringify_keys(prediction: Prediction) -> dict[str, object]:
        """Key the probabilities by class name, since JSON keys must be strings."""
        named_probabilities = zip(
            model.class_names, prediction["probabilities"].values(), strict=True
        )
        return {**prediction, "probabilities": dict(named_probabilities)}

    async def handle_predict(body: bytearray) -> object:
        predictions = await batcher.predict(request_parsing.parse_texts(body))
        return {"predictions": list(map(stringify_keys, predictions))}

    async def handle_explain(body: bytearray) -> object:
        return stringify_keys(
            await explain_worker.run(model.explain, request_parsing.parse_text(body))
        )

    health_body = json.dumps(
        {
            "status": "ok",
            "model": model.name,
            "classes": model.classes,
            "threshold": model.threshold,
        }
    )
    return Starlette(
        routes=[
            Route(
                "/predict",
                _make_guarded_endpoint(handle_predict, MAX_PREDICT_REQUESTS),
                methods=["POST"],
            ),
            Route(
                "/explain",
                _make_guarded_endpoint(handle_explain, MAX_EXPLAIN_REQUESTS),
                methods=["POST"],
            ),
            Route("/health", _make_static_endpoint(health_body.encode(), "application/json")),
            Route(
                "/openapi.json",
                _make_static_endpoint(_build_openapi_spec(model.classes), "application/json"),
            ),
            Route("/", _make_static_endpoint(_read_resource("page.html"), "text/html")),
            Route("/page.js", _make_static_endpoint(_read_resource("page.js"), "text/javascript")),
        ],
        middleware=[]
        if allowed_hosts is None
        else [Middleware(AllowedHostsMiddleware, allowed_hosts)],
        exception_handlers={HTTPException: _build_error_response},
    )
