"""Packing a model into one compressed file."""

import json
import random
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
from helpers import format_csv, make_reviews, read_corpus, train_run, write_file
from safetensors.numpy import load

import sentlab
from sentlab.cli import evaluate, export
from sentlab.data.deduplication import TrainingFingerprints, read_cleaned_digests
from sentlab.inference.packing import pack_model
from sentlab.serialization.packing import compact_fingerprints, compression, container
from sentlab.serialization.packing.quantization import can_quantize, quantize_array
from sentlab.utils.atomic import compute_checksum

SAVED_DIRECTORY = Path(__file__).with_name("saved")
SVM_RUN = SAVED_DIRECTORY / "format1" / "svm"
WORDS = [f"w{number}" for number in range(1500)]


def generate_large_vocabulary_reviews(count, seed):
    """Generate reviews whose vocabulary is large enough for the weights to be quantized."""
    rng = random.Random(seed)
    word_weights = [1 / rank for rank in range(1, len(WORDS) + 1)]
    return [
        (" ".join([*rng.choices(WORDS, word_weights, k=25), text]), label)
        for text, label in make_reviews(count, seed)
    ]


NEW_TEXTS = [text for text, _ in generate_large_vocabulary_reviews(200, 1)]


def train_model(directory, *overrides):
    file = write_file(
        directory / "reviews.csv", format_csv(generate_large_vocabulary_reviews(600, 0))
    )
    train_run(directory / "run", "data=file", f"data.path={file}", *overrides)
    return sentlab.load(directory / "run")


def pack_and_load(model, directory):
    pack_model(model, directory / "model.sentlab")
    return sentlab.load(directory / "model.sentlab")


def add_checksum(body):
    return container.SIGNATURE + compute_checksum([body]).encode() + body


PACKABLE_RUNS = [run for run in sorted(SAVED_DIRECTORY.glob("*/*/")) if "spectral" not in run.name]


@pytest.mark.parametrize("run", PACKABLE_RUNS, ids=lambda run: run.name)
def test_packed_saved_models_match_expected_probabilities(run, tmp_path):
    expected = json.loads((run / "expected.json").read_bytes())
    result = pack_and_load(sentlab.load(run), tmp_path).probabilities(list(expected))
    assert [file.name for file in tmp_path.iterdir()] == ["model.sentlab"]
    assert result.sum(1) == pytest.approx(1)
    tolerance = 0.03 if run.name == "threshold" else 0.01  # subword quantization errors accumulate
    np.testing.assert_allclose(result, list(expected.values()), atol=tolerance)


@pytest.mark.parametrize(
    "overrides",
    [
        ["vectors.source=random", "trainer.epochs=4"],
        ["model=ensemble", "model.members=[nbsvm,naive_bayes,svm]"],
    ],
    ids=["cnn", "ensemble"],
)
def test_packing_reduces_size_and_preserves_probabilities(overrides, tmp_path):
    model = train_model(tmp_path, *overrides)
    packed_model = pack_and_load(model, tmp_path)
    original_size = sum(file.stat().st_size for file in (model.folder / "model").rglob("*"))
    assert packed_model.folder.stat().st_size < original_size / 3
    differences = np.abs(packed_model.probabilities(NEW_TEXTS) - model.probabilities(NEW_TEXTS))
    assert 0 < differences.mean() < 0.01
    assert packed_model.explain(NEW_TEXTS[0])["method"] == model.explain(NEW_TEXTS[0])["method"]
    unpacked = b"".join(packed_model.saved.files.values())
    assert not any(
        text.encode() in unpacked for text, _ in generate_large_vocabulary_reviews(600, 0)
    )
    assert str(tmp_path).encode() not in unpacked


@pytest.mark.parametrize("override", ["featurizer.ngrams=3", "featurizer.select=chi"])
def test_pruning_zero_weight_ngrams_preserves_predictions(override, tmp_path, monkeypatch):
    model = train_model(tmp_path, "model=nbsvm", "model.c=10", override)
    monkeypatch.setattr(compression, "STEP_SCALES", [3])
    monkeypatch.setattr(compression, "TOLERANCES", {0: 100})
    pruned = pack_and_load(model, tmp_path)
    monkeypatch.setattr(compression, "drop_unused_ngrams", lambda *arguments: arguments[:2])
    quantized = pack_and_load(model, tmp_path)
    assert pruned.pipeline.featurizer.size < quantized.pipeline.featurizer.size
    np.testing.assert_allclose(
        *(packed_model.probabilities(NEW_TEXTS) for packed_model in (pruned, quantized))
    )


@pytest.mark.parametrize(
    "overrides", [["model=spectral"], ["model=ensemble", "model.members=[svm,spectral]"]]
)
def test_packing_spectral_model_is_rejected(overrides, tmp_path):
    with pytest.raises(sentlab.SentlabError, match=r"Cannot pack .* model=spectral"):
        pack_and_load(train_model(tmp_path, *overrides), tmp_path)
    assert not (tmp_path / "model.sentlab").exists()


@pytest.mark.parametrize("seed", range(4))
def test_array_round_trip_is_exact_or_within_half_quantization_step(seed, tmp_path):
    rng = np.random.default_rng(seed)
    weight = rng.standard_t(2, (300, 2, 7)).astype(np.float32).swapaxes(0, seed % 3)
    quantized = quantize_array(weight, 10.0**-seed, weight.size, word_count=200 * (seed % 2))
    lossless_arrays = {
        "sorted": np.sort(rng.integers(-(2**63), 2**63 - 1, 50)),
        "hashes": rng.integers(0, 2**64 - 1, 50, np.uint64),
        "mask": rng.random((3, 5)).T > 0.5,
        "scalar": np.array(2.5),
        "empty": np.empty((0, 3), np.float16),
        "masked": np.append(rng.random(3000), -np.inf),
        "whole": np.arange(3000.0),
    }
    assert not any(map(can_quantize, lossless_arrays.values()))
    contents = {"a": lossless_arrays | {"weight": quantized}, "none": {}, "b": b"text"}
    files = container.read_pack(write_file(tmp_path / "file", container.serialize_pack(contents)))
    assert (files["b"], load(files["none"])) == (b"text", {})
    for name, array in lossless_arrays.items():
        np.testing.assert_array_equal(load(files["a"])[name], array, strict=True)
    assert np.abs(load(files["a"])["weight"] - weight).max() <= 0.51 * quantized.step


def test_corruption_at_any_offset_is_rejected(tmp_path):
    content = pack_and_load(sentlab.load(SVM_RUN), tmp_path).folder.read_bytes()
    for offset in [*range(50), *range(50, len(content), 199), len(content) - 1]:
        flipped = content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]
        for corrupted in (flipped, content[:offset]):
            with pytest.raises(sentlab.SentlabError, match="damaged"):
                sentlab.load(write_file(tmp_path / "damaged.sentlab", corrupted))


@pytest.mark.parametrize(
    ("version", "stream_overrides", "expected_message"),
    [
        (1, {"shape": [10**6, 10**6]}, "far more"),
        (1, {"shape": [10]}, "damaged"),  # the stream is longer than its declared shape
        (1, {"dtype": "object"}, "damaged"),
        (1, {}, "model.json is unreadable"),
        (3, {}, "newer sentlab"),
    ],
)
def test_file_with_valid_checksum_is_still_validated(
    version, stream_overrides, expected_message, tmp_path
):
    data = zlib.compress(bytes(10**6))
    stream = {"file": "../x", "length": len(data), "shape": [10**6], "dtype": "uint8", "width": 1}
    body = b"%d\n%s\n%s" % (version, json.dumps([stream | stream_overrides]).encode(), data)
    with pytest.raises(sentlab.SentlabError, match=expected_message):
        sentlab.load(write_file(tmp_path / "model.sentlab", add_checksum(body)))


def test_pack_overwrites_only_packed_models_and_reports_agreement(tmp_path, capsys):
    run = shutil.copytree(SVM_RUN, tmp_path / "run")
    user_file = write_file(tmp_path / "notes.sentlab", "mine")
    for existing_path in (user_file, run, run / "model" / "model.json"):
        with pytest.raises(sentlab.SentlabError, match="Nothing was overwritten"):
            export.main([str(run), "--pack", str(existing_path)])
    assert user_file.read_text() == "mine"
    file = tmp_path / "new" / "model.sentlab"
    export.main([str(run), "--pack", str(file)])
    assert "test texts, it gives the original's label to 100.0%" in capsys.readouterr().out
    first_content = file.read_bytes()
    for source in (run / "model", file):
        export.main([str(source), "--pack", str(file)])
        assert "made-up texts" in capsys.readouterr().out
        assert file.read_bytes() == first_content
    export.main([str(file)])
    assert (file.parent / "model_onnx" / "model.onnx").exists()


@pytest.mark.parametrize("word_count", [10, 16, 40, 200])
def test_truncated_fingerprints_detect_near_duplicates(word_count, tmp_path, monkeypatch):
    rng = random.Random(0)
    texts = [rng.choices(WORDS, k=word_count) for _ in range(600)]
    edited_texts = []
    for text in texts:
        index = rng.randrange(word_count)
        edited_texts.append([*text[:index], "changed", *text[index + 1 :]])
    training_corpus, new_corpus = (
        read_corpus(
            write_file(
                tmp_path / name,
                format_csv([(" ".join(tokens), rng.choice("ab")) for tokens in part]),
            )
        )
        for name, part in (("training.csv", texts[:300]), ("new.csv", edited_texts))
    )
    full_fingerprints = TrainingFingerprints.from_corpus(training_corpus, np.arange(300))
    assert "prefixes" not in compact_fingerprints.compact_fingerprint_arrays(
        full_fingerprints.to_arrays()
    )
    monkeypatch.setattr(compact_fingerprints, "MAX_UNTRUNCATED_BYTES", 0)
    truncated = compact_fingerprints.restore_fingerprints(
        compact_fingerprints.compact_fingerprint_arrays(full_fingerprints.to_arrays())
    )
    actual = truncated.contains(new_corpus, np.arange(600))
    np.testing.assert_array_equal(actual, full_fingerprints.contains(new_corpus, np.arange(600)))
    assert actual[:300].mean() >= 0.98
    assert not actual[300:].any()
    assert truncated.contains_duplicate(training_corpus, np.arange(300)).all()
    assert not truncated.contains_duplicate(new_corpus, np.arange(600)).any()


def test_packed_student_inherits_all_fingerprint_formats(tmp_path, monkeypatch):
    monkeypatch.setattr(compact_fingerprints, "MAX_UNTRUNCATED_BYTES", 0)
    rows = generate_large_vocabulary_reviews(60, 0)
    teacher_data = read_corpus(write_file(tmp_path / "teacher.csv", format_csv(rows[:30])))
    teacher = TrainingFingerprints.from_corpus(teacher_data, np.arange(30))
    packed_teacher = compact_fingerprints.restore_fingerprints(
        compact_fingerprints.compact_fingerprint_arrays(teacher.to_arrays())
    )
    duplicates = [(f"{text.upper()}!", label) for text, label in rows]
    near_duplicates = [(f"{text} indeed", label) for text, label in rows]
    corpus = read_corpus(write_file(tmp_path / "new.csv", format_csv(duplicates + near_duplicates)))
    format1 = compact_fingerprints.restore_fingerprints({"digests": corpus.digests[30:31]})
    student = TrainingFingerprints.from_corpus(corpus, np.array([31])) | packed_teacher | format1
    for arrays in (
        student.to_arrays(),
        compact_fingerprints.compact_fingerprint_arrays(student.to_arrays()),
    ):
        actual = compact_fingerprints.restore_fingerprints(arrays).contains(corpus, np.arange(120))
        np.testing.assert_array_equal(actual, np.arange(120) % 60 < 32)


def test_evaluate_excludes_the_same_texts_for_a_run_and_its_packed_file(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(compact_fingerprints, "MAX_UNTRUNCATED_BYTES", 0)
    model = train_model(tmp_path, "model=svm")
    rows = [(f"well {text}", label) for text, label in generate_large_vocabulary_reviews(600, 0)]
    path = write_file(tmp_path / "new.csv", format_csv(rows))
    for source in (model.folder, pack_and_load(model, tmp_path).folder):
        capsys.readouterr()
        evaluate.main([str(source), str(path), "--json"])
        assert json.loads(capsys.readouterr().out)["scored"] == model.metrics["data"]["test"]


def test_format2_prefixes_are_rejected_unless_data_contains_training_texts(tmp_path):
    rows = generate_large_vocabulary_reviews(60, 0)
    near_duplicates = [(f"well {text}", label) for text, label in rows]
    complete_corpus = read_corpus(
        write_file(tmp_path / "complete.csv", format_csv(rows[:30] + near_duplicates))
    )
    prefixes = np.sort(read_cleaned_digests(complete_corpus.store)[:30] >> np.uint64(24))
    format2 = compact_fingerprints.restore_fingerprints(
        {"digests": prefixes[:0], "prefixes": prefixes}
    )
    np.testing.assert_array_equal(
        format2.contains(complete_corpus, np.arange(90)), np.arange(90) < 60
    )
    new_corpus = read_corpus(write_file(tmp_path / "new.csv", format_csv(near_duplicates)))
    student = compact_fingerprints.restore_fingerprints(
        (TrainingFingerprints.from_corpus(new_corpus, np.array([59])) | format2).to_arrays()
    )
    for fingerprints in (format2, student):
        with pytest.raises(sentlab.SentlabError, match=r"near-copies of 30 .* pack it again"):
            fingerprints.contains(new_corpus, np.arange(60))
