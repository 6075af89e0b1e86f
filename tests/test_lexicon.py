"""Each class's top-weighted words, on data whose cue words are known."""

import json
import random
import shutil

import pytest
from helpers import CUE_WORDS, FILLER_WORDS, format_csv, make_reviews, train_run, write_file

from sentlab.cli import explain
from sentlab.inference.lexicon import find_top_features


def train_on_rows(directory, rows, *overrides):
    file = write_file(directory / "a.csv", format_csv(rows))
    train_run(directory / "run", "data=file", f"data.path={file}", *overrides)
    return directory / "run"


def run_explain_command(capsys, directory, top_count):
    explain.main([str(directory), "--json", "--top", str(top_count)])
    return json.loads(capsys.readouterr().out)


def get_terms_by_label(lexicon, kind):
    return {label: {entry["text"] for entry in entries[kind]} for label, entries in lexicon.items()}


@pytest.mark.parametrize(
    "model", ["model=svm", "model=simplified_cnn", "model=ensemble model.members=[svm,naive_bayes]"]
)
def test_top_words_match_cue_words(tmp_path, capsys, model):
    run_directory = train_on_rows(tmp_path, make_reviews(450), *model.split())
    expected_words = {label: set(words) for label, words in CUE_WORDS.items()}
    assert (
        get_terms_by_label(run_explain_command(capsys, run_directory, 4), "words") == expected_words
    )
    assert (
        get_terms_by_label(run_explain_command(capsys, run_directory / "model", 4), "words")
        == expected_words
    )
    shutil.rmtree(run_directory / "model")
    assert get_terms_by_label(find_top_features(run_directory, 4), "words") == expected_words


def test_top_phrases_include_negated_phrase(tmp_path, capsys):
    rng = random.Random(0)
    phrase_labels = {"good": "pos", "not bad": "pos", "bad": "neg", "not good": "neg"}
    rows = [
        (" ".join([*rng.sample(FILLER_WORDS, 3), phrase, *rng.sample(FILLER_WORDS, 2)]), label)
        for phrase, label in list(phrase_labels.items()) * 100
    ]
    run_directory = train_on_rows(tmp_path, rows, "model=logreg")
    expected = {"pos": {"not bad"}, "neg": {"not good"}}
    assert get_terms_by_label(find_top_features(run_directory, 1), "phrases") == expected
    assert get_terms_by_label(run_explain_command(capsys, run_directory, 1), "phrases") == expected
