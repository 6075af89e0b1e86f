"""Loading an encoder by its hub id, from a loopback server that can fail."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from helpers import save_tiny_encoder, write_file
from huggingface_hub import constants, snapshot_download

from sentlab import SentlabError
from sentlab.encoders.loading import inspect_encoder
from sentlab.encoders.module import Encoder
from sentlab.encoders.settings import EncoderSettings

REPOSITORY_ID = "tests/encoder"
COMMIT = "a" * 40
SETTINGS = EncoderSettings(
    encoder=REPOSITORY_ID,
    revision=None,
    prompt=None,
    last_layers=1,
    max_length=32,
    pooling="auto",
    int16=False,
)
SENTENCE_FILES = {
    "config_sentence_transformers.json": {"prompts": {"CLASSIFICATION": "okay "}},
    "modules.json": [
        {"path": "", "type": "sentence_transformers.models.Transformer"},
        {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
    ],
    "1_Pooling/config.json": {"pooling_mode_lasttoken": True},
}


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        directory = self.server.directory
        route = self.path.partition("?")[0].partition(REPOSITORY_ID)[2].strip("/")
        action, _, filename = [*route.split("/", 2), "", ""][:3]
        files = {
            path.relative_to(directory).as_posix(): path.read_bytes()
            for path in directory.rglob("*")
            if path.is_file()
        }
        if filename in self.server.failing_files:
            self.send_body(503, b"")
        elif action == "resolve" and filename in files:
            self.send_body(200, files[filename])
        elif action == "tree" and not filename:
            tree = [
                {
                    "type": "file",
                    "path": name,
                    "size": len(body),
                    "oid": hashlib.sha1(body).hexdigest(),
                }
                for name, body in files.items()
            ]
            self.send_body(200, json.dumps(tree).encode())
        elif action in ("", "revision"):
            siblings = [{"rfilename": name} for name in files]
            self.send_body(
                200, json.dumps({"id": REPOSITORY_ID, "sha": COMMIT, "siblings": siblings}).encode()
            )
        else:
            self.send_body(404, b"")

    do_HEAD = do_GET

    def send_body(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        if status == 404:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.directory = save_tiny_encoder(tmp_path / "repository")
        server.failing_files = set()
        server.endpoint = f"http://127.0.0.1:{server.server_port}"
        template = server.endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", server.endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", server.endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", constants.DEFAULT_ETAG_TIMEOUT)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr("time.sleep", lambda seconds: None)  # the client's backoff
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def add_sentence_files(directory):
    for filename, content in SENTENCE_FILES.items():
        write_file(directory / filename, json.dumps(content))


@pytest.mark.parametrize("filename", [*SENTENCE_FILES, "tokenizer_config.json"])
def test_hub_outage_fails_encoder_loading(filename, hub):
    add_sentence_files(hub.directory)
    hub.failing_files.add(filename)
    with pytest.raises(SentlabError, match=f"hub cannot be reached.*{filename}"):
        Encoder.from_pretrained(SETTINGS)
    hub.failing_files.clear()
    description = Encoder.from_pretrained(SETTINGS).description
    assert (description.prompt, description.pooling) == ("okay ", "last")


def test_hub_outage_fails_encoder_inspection(hub):
    hub.failing_files.add("config_sentence_transformers.json")
    with pytest.raises(SentlabError, match="hub cannot be reached"):
        inspect_encoder(REPOSITORY_ID, ["great"])


@pytest.mark.parametrize("is_snapshot", [False, True])
@pytest.mark.parametrize("has_sentence_files", [False, True])
def test_cached_encoder_loads_offline(has_sentence_files, is_snapshot, hub, monkeypatch):
    if has_sentence_files:
        add_sentence_files(hub.directory)
    if is_snapshot:
        snapshot_download(REPOSITORY_ID, endpoint=hub.endpoint)
    else:
        Encoder.from_pretrained(SETTINGS)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    description = Encoder.from_pretrained(SETTINGS).description
    expected = ("okay ", "last") if has_sentence_files else ("", "first")
    assert (description.prompt, description.pooling, description.revision) == (*expected, COMMIT)


def test_partially_cached_encoder_is_rejected_offline(hub, monkeypatch, tmp_path):
    Encoder.from_pretrained(SETTINGS)
    shutil.rmtree(next(tmp_path.glob("cache/*/.no_exist")))
    shutil.rmtree(tmp_path / "cache/models--tests--encoder/trees", ignore_errors=True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(SentlabError, match="HF_HUB_OFFLINE"):
        Encoder.from_pretrained(SETTINGS)
