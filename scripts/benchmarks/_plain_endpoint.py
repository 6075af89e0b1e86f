"""A plain endpoint around a scikit-learn pipeline: `python _plain_endpoint.py PICKLE`.

It has sentlab's framework, server and JSON. It predicts on the event loop, which for such short
work is faster than a pool of threads, and it checks nothing.
"""

import pickle
import socket
import sys
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

pipeline = pickle.loads(Path(sys.argv[1]).read_bytes())
classes = pipeline.classes_.tolist()


async def handle_predict(request: Request) -> JSONResponse:
    rows = pipeline.predict_proba((await request.json())["texts"])
    predictions = [
        {
            "label": classes[row.argmax()],
            "probabilities": dict(zip(classes, row.tolist(), strict=True)),
        }
        for row in rows
    ]
    return JSONResponse({"predictions": predictions})


listener = socket.create_server(("127.0.0.1", 0))
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
print(f"Serving at http://127.0.0.1:{listener.getsockname()[1]}/", flush=True)
app = Starlette(routes=[Route("/predict", handle_predict, methods=["POST"])])
uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])
