"""`sentlab serve` with the IMDB CNN, against a plain endpoint around scikit-learn's TF-IDF.

Both servers are started here, on loopback. Each of 16 clients keeps one connection, and sends a
request with one text as soon as its last one is answered.
"""

import asyncio
import json
import pickle
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow.parquet as pq
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import sentlab

from ._corpora import load_configured_corpus
from ._shared import SENTLAB_COMMAND, print_rate_comparison

CLIENT_COUNT = 16
ROUND_COUNT = 3
MAX_REQUESTS = 5000  # in a round
MAX_SECONDS = 3
PLAIN_SERVER_COMMAND = sys.executable, Path(__file__).with_name("_plain_endpoint.py")


class Server(NamedTuple):
    process: psutil.Process
    port: int


class RoundResult(NamedTuple):
    rate: float
    errors: int
    latencies: list[float]
    cpu_seconds: float  # the server's, for each request
    megabytes: float


@contextmanager
def start_server(*command: object) -> Iterator[Server]:
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as child:
        try:
            port = re.search(r"127\.0\.0\.1:(\d+)", child.stdout.readline())[1]
            yield Server(psutil.Process(child.pid), int(port))
        finally:
            child.terminate()


def encode_request(text: str) -> bytes:
    body = json.dumps({"texts": [text]}).encode()
    headers = "POST /predict HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    return f"{headers}Content-Length: {len(body)}\r\n\r\n".encode() + body


async def run_round(server: Server, requests: Iterator[bytes]) -> RoundResult:
    """The clients use bare streams, as an HTTP library would cost more than the servers do."""
    pending_requests = islice(requests, MAX_REQUESTS)
    latencies = []
    errors = 0

    async def run_client() -> None:
        nonlocal errors
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        for request in pending_requests:
            if (send_time := time.perf_counter()) > start + MAX_SECONDS:
                break
            writer.write(request)
            headers = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", headers)[1]))
            errors += not (headers.startswith(b"HTTP/1.1 200") and b'"probabilities"' in body)
            latencies.append(time.perf_counter() - send_time)
        writer.close()

    cpu_before = sum(server.process.cpu_times()[:2])
    start = time.perf_counter()
    async with asyncio.timeout(10 * MAX_SECONDS):
        await asyncio.gather(*(run_client() for _ in range(CLIENT_COUNT)))
    rate = len(latencies) / (time.perf_counter() - start)
    cpu = (sum(server.process.cpu_times()[:2]) - cpu_before) / len(latencies)
    return RoundResult(rate, errors, latencies, cpu, server.process.memory_info().rss / 2**20)


def format_rounds(name: str, rounds: list[RoundResult]) -> str:
    latencies = np.concatenate([result.latencies for result in rounds])
    median, p99 = 1000 * np.percentile(latencies, [50, 99])
    memory = ", ".join(f"{result.megabytes:,.0f}" for result in rounds)
    return (
        f"    {name}: {sum(result.errors for result in rounds)} errors in {len(latencies):,}; "
        f"median {median:.1f} ms, 99% within {p99:.1f}; "
        f"{1000 * np.median([result.cpu_seconds for result in rounds]):.2f} ms of CPU each; "
        f"memory after each round {memory} MB"
    )


def compare_servers(run: Path, peer: Path, reviews: list[str]) -> None:
    prefixes = [" ".join(review.split()[:20]) for review in reviews]
    with (
        start_server(*SENTLAB_COMMAND, "serve", run, "--port", 0) as sentlab_server,
        start_server(*PLAIN_SERVER_COMMAND, peer) as peer_server,
    ):
        for sample_name, texts in {
            "whole texts": reviews,
            "their first 20 words": prefixes,
        }.items():
            requests = cycle(list(map(encode_request, texts)))
            rounds = [
                [
                    asyncio.run(run_round(server, requests))
                    for server in (sentlab_server, peer_server)
                ]
                for _ in range(ROUND_COUNT)
            ]
            sentlab_rounds, peer_rounds = map(list, zip(*rounds, strict=True))
            rate = np.median([result.rate for result in sentlab_rounds])
            peer_rate = np.median([result.rate for result in peer_rounds])
            print_rate_comparison(sample_name, "requests/s", rate, "plain endpoint", peer_rate)
            print(format_rounds("sentlab", sentlab_rounds))
            print(format_rounds("plain endpoint", peer_rounds))


def benchmark_dataset(dataset: str) -> None:
    corpus = load_configured_corpus(dataset)
    rows = corpus.splits["train"]
    peer = make_pipeline(TfidfVectorizer(min_df=2), LogisticRegression())  # words only: its fastest
    peer.fit(corpus.get_texts(rows).read_strings(), np.array(corpus.classes)[corpus.labels[rows]])
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "peer.pickle").write_bytes(pickle.dumps(peer))
        fast_overrides = (
            "trainer.epochs=1",
            "vectors.source=random",
        )  # neither changes the model's speed
        model = sentlab.train(dataset, *fast_overrides, folder=directory / "run")
        reviews = pq.read_table(model.folder / "test_texts.parquet")["text"].to_pylist()
        compare_servers(model.folder, directory / "peer.pickle", reviews)


def main() -> None:
    benchmark_dataset("data=imdb")
