"""Listen on a port, and run the application until SIGTERM or SIGINT."""

import errno
import gc
import ipaddress
import logging
import signal
import socket
from typing import TYPE_CHECKING

from ...errors import SentlabError

if TYPE_CHECKING:
    from ..trained import TrainedModel

log = logging.getLogger(__name__)

SHUTDOWN_TIMEOUT_SECONDS = 60  # for in-flight requests


def open_listener(host: str, port: int) -> socket.socket:
    """Bind `host` and `port`. Connections queue in the backlog until `serve_model` accepts them."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SentlabError(
                f"Port {port} is in use. Set another --port, or --port 0 for any free port."
            ) from error
        raise SentlabError(
            f"Cannot listen on --host {host} --port {port}: {error.strerror}. Check both options."
        ) from error
    # Otherwise Nagle's algorithm can delay the body by 40 ms, until the headers are acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve_model(
    model: TrainedModel, listener: socket.socket, allowed_hosts: list[str], thread_count: int
) -> None:
    """Handle requests until SIGTERM or SIGINT, then complete the in-flight ones."""
    import uvicorn

    from .app import make_app

    address, port = listener.getsockname()[:2]
    is_loopback = ipaddress.ip_address(address).is_loopback
    hosts = ["localhost", "127.0.0.1", "::1", address, *allowed_hosts]
    config = uvicorn.Config(
        make_app(model, hosts if is_loopback or allowed_hosts else None, thread_count),
        ws="none",
        lifespan="off",
        log_level="warning",
        access_log=False,  # a URL can contain request text
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    server = uvicorn.Server(config)
    # Uvicorn re-raises the signal after shutdown. With these handlers, the exit status is 0.
    signal.signal(signal.SIGTERM, server.handle_exit)
    signal.signal(signal.SIGINT, server.handle_exit)
    gc.freeze()  # a garbage collection over the libraries' objects would stall every request
    if not is_loopback:
        log.warning("Anyone who can reach this port can use the model: there is no authentication.")
    url_host = f"[{address}]" if ":" in address else address
    print(f"Serving {model.name} at http://{url_host}:{port}/ (Ctrl+C stops it)", flush=True)
    server.run([listener])
