"""`sentlab serve`: serve a model's predictions over HTTP."""

from importlib.util import find_spec

from .. import load
from ..errors import SentlabError
from ..inference.serving.server import open_listener, serve_model
from ..utils.threads import get_thread_count
from .arguments import build_model_parser


def main(arguments: list[str]) -> None:
    parser = build_model_parser(
        "serve", "Serve predictions, explanations and a page to try them on."
    )
    parser.add_argument("--port", type=int, default=8000, help="default: 8000; 0 finds a free one")
    parser.add_argument(
        "--host", default="127.0.0.1", help="default: 127.0.0.1, which only this machine can reach"
    )
    parser.add_argument(
        "--allow-host",
        action="append",
        default=[],
        metavar="NAME",
        help="an additional accepted Host header, such as a proxy's",
    )
    parser.add_argument("--threads", type=int, help="for the model; default: all cores but one")
    options = parser.parse_args(arguments)
    if not 0 <= options.port <= 65535:
        parser.error(f"--port must be from 0 to 65535, but is {options.port}")
    if not options.host:  # an unset shell variable would otherwise bind every interface
        parser.error("--host is empty; pass an address such as 127.0.0.1")
    if options.threads is not None and options.threads < 1:
        parser.error(f"--threads must be 1 or more, but is {options.threads}")
    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise SentlabError('Serving needs more packages: pip install starlette "uvicorn[standard]"')

    with open_listener(options.host, options.port) as listener:
        model = load(options.run, options.device)
        serve_model(
            model, listener, options.allow_host, options.threads or max(get_thread_count() - 1, 1)
        )
