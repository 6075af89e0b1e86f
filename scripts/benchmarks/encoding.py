"""Encoding with a frozen network, from raw text, against sentence-transformers (install it)."""

from functools import partial

import numpy as np

from sentlab.config.composing import compose_config
from sentlab.encoders.featurizer import SentenceVector
from sentlab.encoders.frozen import FrozenEncoder

from ._imdb import prepare_data
from ._shared import measure_best_time, print_rate_comparison

ENCODERS = "intfloat/e5-small-v2", "intfloat/e5-base-v2"
TEXT_COUNT = 600


def main() -> None:
    from sentence_transformers import SentenceTransformer

    corpus = prepare_data("model=transformer").corpus  # which has no featurizer to fit
    reviews = corpus.get_texts(corpus.splits["train"][:TEXT_COUNT]).read_strings()
    samples = {
        "first sentences": [review.partition(". ")[0] for review in reviews],
        "reviews": reviews[: TEXT_COUNT // 5],  # mostly cut, so the peer pads little
    }
    for name in ENCODERS:
        overrides = [
            "featurizer=sentence",
            f"featurizer.encoder={name}",
            "featurizer.last_layers=1",
        ]
        settings = SentenceVector.Settings.parse(compose_config(overrides)["featurizer"])
        featurizer = SentenceVector(settings)
        featurizer.encoder = FrozenEncoder.from_pretrained(settings)
        peer = SentenceTransformer(
            name, device="cpu", revision=featurizer.encoder.description.revision
        )
        peer.max_seq_length = settings.max_length
        peer_encode = partial(peer.encode, prompt=featurizer.encoder.description.prompt)
        for sample_name, texts in samples.items():
            rate = len(texts) / measure_best_time(partial(featurizer.encode, texts))
            peer_rate = len(texts) / measure_best_time(partial(peer_encode, texts))
            print_rate_comparison(
                f"{name}, {sample_name}", "texts/s", rate, "sentence-transformers", peer_rate
            )
            vectors = featurizer.encode(texts[:32]).astype(float)
            expected = peer_encode(texts[:32]).astype(float)
            norms = np.linalg.norm(vectors, axis=1) * np.linalg.norm(expected, axis=1)
            cosines = (vectors * expected).sum(1) / norms
            print(f"    lowest cosine between the two's vectors: {cosines.min():.7f}")
