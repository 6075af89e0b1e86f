import subprocess
import sys
import time

import pytest
from helpers import read_predictions, train_run, write_file

from sentlab import SentlabError
from sentlab.cli.cache import main
from sentlab.utils.cache import compute_fingerprint, get_or_build_entry, use_run_cache
from sentlab.utils.cache_eviction import get_size_limit, iter_entries


def acquire_entry(name, size=10_000):
    return get_or_build_entry(
        "read",
        compute_fingerprint(name),
        lambda directory: write_file(directory / "a.bin", bytes(size)),
    )


def acquire_entry_in_run(name):
    with use_run_cache():
        directory = acquire_entry(name)
    time.sleep(0.02)  # file timestamps have a coarse resolution
    return directory


def test_least_recently_used_entry_is_evicted_first(empty_cache, monkeypatch):
    monkeypatch.setenv("SENTLAB_CACHE_LIMIT", "25kB")
    first, second, _, third = map(acquire_entry_in_run, "abac")
    assert [directory.exists() for directory in (first, second, third)] == [True, False, True]


def test_run_with_zero_cache_limit_succeeds_and_leaves_no_entries(
    tmp_path, empty_cache, monkeypatch
):
    train_run(tmp_path / "default_limit", "model=svm")
    monkeypatch.setenv("SENTLAB_CACHE_LIMIT", "0")
    for name, overrides in (("other", ["tokenizer.lowercase=false"]), ("zero_limit", [])):
        train_run(tmp_path / name, "model=svm", *overrides)
        assert not list(iter_entries())
    assert read_predictions(tmp_path / "zero_limit") == read_predictions(tmp_path / "default_limit")


def test_clear_keeps_entries_of_running_jobs_only(empty_cache, capsys):
    leased_entry, idle_entry = acquire_entry_in_run("used"), acquire_entry_in_run("idle")
    script = (
        "from sentlab.utils.cache import get_or_build_entry\n"
        f"print(get_or_build_entry('read', '{leased_entry.name}', None), flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=-1, stdout=-1) as process:
        assert process.stdout.readline()
        main(["clear"])
        assert (leased_entry / "a.bin").exists() and not idle_entry.exists()
        assert "in use" in capsys.readouterr().out
        process.kill()
    main(["clear"])
    assert not leased_entry.exists()
    assert not list((empty_cache / "leases").iterdir())


def test_clear_skips_entry_during_build(empty_cache):
    def build_entry(directory):
        write_file(directory / "a.bin", "whole")
        main(["clear"])

    with use_run_cache():
        assert (
            get_or_build_entry("read", compute_fingerprint(1), build_entry) / "a.bin"
        ).read_text() == "whole"


def test_foreign_files_are_not_deleted(empty_cache, tmp_path):
    entry = acquire_entry_in_run("a")
    names = ["notes.txt", "read/mine.csv", "downloads/yelp.tgz", f"read/{'0' * 24}/a.bin"]
    user_files = [write_file(empty_cache / name, "mine") for name in names]
    user_files.append(write_file(entry / "notes.txt", "mine"))
    user_files.append(write_file(tmp_path / "linked" / "a.bin", "mine"))
    write_file(tmp_path / "linked" / "entry.json", (entry / "entry.json").read_bytes())
    (empty_cache / "read" / ("1" * 24)).symlink_to(tmp_path / "linked")

    write_file(entry / "a.bin", "damaged")
    assert (acquire_entry_in_run("a") / "a.bin").stat().st_size == 10_000
    main(["clear"])
    assert not (entry / "a.bin").exists()
    assert [file.read_text() for file in user_files] == ["mine"] * len(user_files)


@pytest.mark.parametrize(("text", "size"), [("1.5 GB", 1.5e9), ("500m", 5e8), ("", 1e10)])
def test_human_readable_sizes_are_parsed(text, size, monkeypatch):
    monkeypatch.setenv("SENTLAB_CACHE_LIMIT", text)
    assert get_size_limit() == size


@pytest.mark.parametrize("text", ["20", "lots", "-1GB"])
def test_invalid_size_limit_is_rejected(text, monkeypatch):
    monkeypatch.setenv("SENTLAB_CACHE_LIMIT", text)
    with pytest.raises(SentlabError, match="such as 20GB"):
        get_size_limit()
