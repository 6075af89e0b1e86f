"""The HTTP server, tested through client requests."""

import asyncio
import http.client
import json
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest
import uvicorn
from helpers import make_reviews

import sentlab
from sentlab.inference.packing import pack_model
from sentlab.inference.serving import app, request_parsing
from sentlab.inference.serving.queues import RequestBatcher, WorkerThread
from sentlab.inference.serving.server import open_listener

RUN_DIRECTORY = Path(__file__).with_name("saved") / "format1" / "svm"
JSON_HEADERS = {"Content-Type": "application/json"}
SECRET = "my secret text"
TEXTS = [
    "The film was great",
    "房间很干净",
    "بۇ كىنو ياخشى",
    "<b>not</b> good",
    "",
    "😡😡",
    "a \ud83d",
]


@contextmanager
def run_server(model, allowed_hosts=("localhost", "127.0.0.1", "::1")):
    config = uvicorn.Config(
        app.make_app(model, allowed_hosts, 1), log_config=None, access_log=False
    )
    server = uvicorn.Server(config)
    with open_listener("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


def send_request(port, path, body=None, headers=JSON_HEADERS):
    if isinstance(body, dict | list):
        body = json.dumps(body)
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        content = response.read().decode()
    is_json = response.headers["content-type"] == "application/json"
    return response.status, json.loads(content) if is_json else content


@pytest.fixture(scope="module")
def model():
    return sentlab.load(RUN_DIRECTORY)


@pytest.fixture(scope="module")
def port(model):
    with run_server(model) as port:
        yield port


def test_concurrent_responses_match_library_predictions(model, port):
    requests = [TEXTS[index % 7 :] * (index % 3) for index in range(48)]
    with ThreadPoolExecutor(16) as clients:
        responses = clients.map(
            lambda texts: send_request(port, "/predict", {"texts": texts}), requests
        )
    assert list(responses) == [(200, {"predictions": model.predict(texts)}) for texts in requests]
    for text in TEXTS:
        assert send_request(port, "/explain", {"text": text}) == (200, model.explain(text))


@pytest.mark.filterwarnings("ignore:Note that the threshold")
@pytest.mark.parametrize("classes", [(0, 1), (False, True), (1, "1")], ids=str)
def test_packed_model_preserves_threshold_label_types_and_unknown_flag(classes, tmp_path):
    texts, names = zip(*make_reviews(300), strict=True)
    labels = [classes[name == names[0]] for name in names]
    options = {"threshold__label": repr(classes[0]), "threshold__recall": 0.3}
    classifier = sentlab.Classifier("svm", **options).fit(texts, labels)
    classifier.save(tmp_path / "final")
    pack_model(sentlab.load(tmp_path / "final"), tmp_path / "model.sentlab")
    model = sentlab.load(tmp_path / "model.sentlab")
    with run_server(model) as port:
        *actual, unknown_prediction = send_request(port, "/predict", {"texts": [*texts, "😡"]})[1][
            "predictions"
        ]
        assert send_request(port, "/health")[1]["threshold"] == model.threshold
    predicted_labels = [prediction["label"] for prediction in actual]
    assert list(map(repr, predicted_labels)) == list(map(repr, classifier.predict(texts).tolist()))
    top_class = classifier.classes_[classifier.predict_proba(texts).argmax(1)]
    assert predicted_labels != top_class.tolist()
    assert list(unknown_prediction["probabilities"]) == model.class_names
    assert unknown_prediction["no_known_words"]
    assert not any("no_known_words" in prediction for prediction in actual)


@pytest.mark.parametrize(
    ("path", "body", "status", "expected_message"),
    [
        ("/predict", f'{{"texts": ["{SECRET}"', 400, "not valid JSON"),
        ("/predict", b"", 400, "not valid JSON"),
        ("/predict", '{"texts": ["很好"]}'.encode("gbk"), 400, "UTF-8"),
        ("/predict", "[" * 100_000, 400, "nested"),
        ("/predict", [SECRET], 422, "field texts"),
        ("/predict", {SECRET: [], "texts": []}, 422, "field texts"),
        ("/predict", {"texts": SECRET}, 422, "list of strings"),
        ("/predict", {"texts": ["a", [SECRET]]}, 422, "texts[1] is not a string"),
        ("/predict", {"texts": [SECRET] * 10_001}, 413, "10,000"),
        ("/predict", {"texts": ["a", SECRET * 10_000]}, 413, "texts[1] has 140,000"),
        ("/predict", None, 405, "Method"),
        ("/explain", {"texts": [SECRET]}, 422, "field text"),
        ("/explain", {"text": SECRET * 2000}, 413, "20,000"),
        ("/explain", {"text": SECRET + " a" * 6000}, 422, "5,000"),
        ("/secret", None, 404, "Not Found"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_request_error_names_cause_and_omits_text(
    port, path, body, status, expected_message
):
    actual, response_body = send_request(port, path, body)
    assert actual == status
    assert expected_message in response_body["error"]
    assert "secret" not in response_body["error"]


def test_body_must_be_complete_json_within_size_limit(port, monkeypatch):
    body = {"texts": ["good"]}
    assert send_request(port, "/predict", body, {"Content-Type": "text/plain"})[0] == 415
    assert (
        send_request(port, "/predict", body, {"Content-Type": "Application/JSON; charset=utf-8"})[0]
        == 200
    )
    assert (
        send_request(port, "/predict", b"", JSON_HEADERS | {"Content-Length": str(10**10)})[0]
        == 413
    )
    assert send_request(port, "/predict", iter([b'{"texts":', b'["good"]}']))[0] == 200
    assert send_request(port, "/predict", iter([b" " * 100_000] * 51))[0] == 413
    monkeypatch.setattr(request_parsing, "BODY_TIMEOUT_SECONDS", 0.05)
    assert send_request(port, "/predict", b"{", JSON_HEADERS | {"Content-Length": "9"})[0] == 408


def test_loopback_server_rejects_other_host_headers(port):
    for host in ("localhost", f"LOCALHOST:{port}", f"[::1]:{port}"):
        assert send_request(port, "/health", headers={"Host": host})[0] == 200
    for host in ("other.example", f"localhost.other.example:{port}"):
        assert send_request(port, "/health", headers={"Host": host})[0] == 403


def test_schema_matches_responses_and_page_is_self_contained(model, port):
    spec = send_request(port, "/openapi.json")[1]
    schemas = spec["components"]["schemas"]
    body = spec["paths"]["/predict"]["post"]["requestBody"]["content"]["application/json"]
    assert body["schema"]["properties"]["texts"]["maxItems"] == request_parsing.MAX_TEXTS
    assert schemas["Label"]["enum"] == model.classes
    parts = schemas["Prediction"], schemas["Explanation"]["allOf"][1]
    for text in TEXTS:
        fields = set(send_request(port, "/explain", {"text": text})[1])
        assert fields >= {name for part in parts for name in part["required"]}
        assert fields <= {name for part in parts for name in part["properties"]}
    for path in ("/", "/page.js"):
        status, content = send_request(port, path)
        assert status == 200
        assert not re.search("https?:|innerHTML", content)


def test_slow_explanations_do_not_block_and_queue_is_bounded(monkeypatch):
    model = sentlab.load(RUN_DIRECTORY)
    monkeypatch.setattr(app, "MAX_EXPLAIN_REQUESTS", 1)
    started, release = threading.Event(), threading.Event()
    with run_server(model) as port, ThreadPoolExecutor(1) as client:
        explain = model.explain
        model.explain = lambda text: started.set() or (release.wait(30) and explain(text))
        slow_request = client.submit(send_request, port, "/explain", {"text": "a"})
        assert started.wait(30)
        assert send_request(port, "/health")[1]["status"] == "ok"
        assert send_request(port, "/predict", {"texts": ["a"]})[0] == 200
        assert send_request(port, "/explain", {"text": "b"})[0] == 503
        assert not slow_request.done()
        release.set()
        assert slow_request.result()[0] == send_request(port, "/explain", {"text": "b"})[0] == 200


def test_model_error_is_logged_without_request_text(monkeypatch):
    model = sentlab.load(RUN_DIRECTORY)
    log_messages = []
    monkeypatch.setattr(app.log, "error", lambda line, *values: log_messages.append(line % values))
    with run_server(model) as port:
        model.explain = float
        status, response_body = send_request(port, "/explain", {"text": SECRET})
    assert status == 500
    assert "ValueError" in log_messages[0]
    assert SECRET not in log_messages[0] + response_body["error"]


def test_queued_requests_are_batched_and_errors_are_isolated():
    batches = []

    def predict_batch(texts):
        batches.append(texts)
        return list(map(int, texts))

    async def predict_concurrently(*requests):
        batcher = RequestBatcher(predict_batch, WorkerThread(1))
        return await asyncio.gather(*map(batcher.predict, requests), return_exceptions=True)

    assert asyncio.run(predict_concurrently(["1"], [], ["2", "3"])) == [[1], [], [2, 3]]
    assert batches == [["1", "2", "3"]]
    first, failing, last = asyncio.run(predict_concurrently(["1"], ["x"], ["2"]))
    assert (first, type(failing), last) == ([1], ValueError, [2])


@contextmanager
def start_chunked_request(port, first_chunk):
    """Yield a function that ends the body with `"]}` and returns the status."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(
            "POST", "/predict", headers=JSON_HEADERS | {"Transfer-Encoding": "chunked"}
        )
        connection.send(b"%x\r\n%b\r\n" % (len(first_chunk), first_chunk))

        def finish_request():
            connection.send(b'3\r\n"]}\r\n0\r\n\r\n')
            return connection.getresponse().status

        yield finish_request


def test_many_small_chunked_requests_are_admitted_together(port):
    with ExitStack() as stack:
        requests = [
            stack.enter_context(start_chunked_request(port, b'{"texts": ["good'))
            for _ in range(100)
        ]
        assert send_request(port, "/predict", {"texts": ["good"]})[0] == 200
        assert [finish_request() for finish_request in requests] == [200] * 100


def test_received_bytes_count_against_the_limit_until_the_request_ends(model, monkeypatch):
    monkeypatch.setattr(app, "MAX_PENDING_BYTES", 1000)
    large_request = {"texts": ["a" * 600]}
    with run_server(model) as port:
        with start_chunked_request(port, b'{"texts": ["' + b"a" * 600) as finish_request:
            assert send_request(port, "/predict", {"texts": ["good"]})[0] == 200
            assert send_request(port, "/predict", large_request)[0] == 503
            assert finish_request() == 200
        assert [send_request(port, "/predict", large_request)[0] for _ in range(2)] == [200, 200]


def test_port_in_use_error_names_port(port):
    with pytest.raises(sentlab.SentlabError, match=f"Port {port} is in use"):
        open_listener("127.0.0.1", port)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch")
def test_serve_command_binds_loopback_and_completes_request_on_sigterm(model):
    command_line = [
        sys.executable,
        "-c",
        "from sentlab.cli import main; main()",
        "serve",
        RUN_DIRECTORY,
        "--port=0",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command_line, **pipes) as server:
        try:
            port_matches = filter(
                None,
                (re.search(r"//127\.0\.0\.1:(\d+)", output_line) for output_line in server.stdout),
            )
            port = int(next(port_matches)[1])
            body = json.dumps({"texts": [SECRET]}).encode()
            with socket.create_connection(("127.0.0.1", port), 60) as client:
                client.sendall(
                    b"POST /predict?secret HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
                    b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(body)
                )
                assert b"100 Continue" in client.recv(100)
                server.send_signal(signal.SIGTERM)
                time.sleep(0.3)
                client.sendall(body)
                response_body = client.makefile("rb").read().partition(b"\r\n\r\n")[2]
            assert json.loads(response_body) == {"predictions": model.predict([SECRET])}
            assert "secret" not in server.stdout.read()
            assert server.wait(60) == 0
        finally:
            server.kill()
