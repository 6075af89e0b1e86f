"""An error in the arguments of `sentlab train` names the invalid override or flag."""

import re
import shlex

import pytest
from helpers import write_file

from sentlab.cli import main

TYPO_MESSAGE = "There is no option trainer.lrr. Did you mean trainer.lr?"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--cfg job trainer.lrr=1", TYPO_MESSAGE),
        ("trainer.lrr=1 -c job -p trainer", TYPO_MESSAGE),
        ("--info config trainer.lrr=1", TYPO_MESSAGE),
        ("--help --cfg job trainer.lrr=1", TYPO_MESSAGE),
        ("~trainer.lrr", TYPO_MESSAGE),
        ("-m model=svm,naive_bayes model.c=1 trainer.lrr=1", TYPO_MESSAGE),
        ("-cd yaml -cn linear model.c=1 trainer.lrr=1", TYPO_MESSAGE),
        ("-cd yaml -cn linear model.filters=1", "The chosen model has no option model.filters"),
        ("--cfg job seed=1,2", "seed=1,2 has several values"),
        ("--cfg job svm", "Cannot understand 'svm'"),
        ("--cfg jobs", "invalid choice: 'jobs'"),
        ("--multirn", "There is no flag --multirn. Did you mean --multirun?"),
        ("--resolve", "--resolve applies only to --cfg"),
        ("-m --cfg job", "--multirun conflicts with --cfg"),
        ("--config-dir absent", "--config-dir absent is not a directory"),
        ("--config-name linear", "there is no linear.yaml"),
        ("--config-dir yaml model=lstm", "model=lstm could mean"),
        ("--config-dir yaml --config-name tuned", "Add -m"),
        ("-cd yaml -cn plain", "Write `experiment: none`"),
        ("+hydra.callbacks.timer._target_=timeit.Timer", "Name its module with --plugin"),
        ("modle=svm", "There is no option modle. Did you mean model?"),
        ("model=null", "model=null is not valid"),
        ("model=5", "There is no model=5"),
        ("seed=1 trainer.lr=[1", "Cannot parse 'trainer.lr=[1'"),
        ("seed=1 +trainer.lr=1", "Write trainer.lr=1"),
        ("seed=1 name=${absent}", "name=${absent} is not valid"),
        ("seed=1 hydra.absent=1", "hydra.absent=1 is not valid"),
    ],
)
def test_error_names_the_invalid_override(arguments, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_file(tmp_path / "yaml/linear.yaml", "defaults: [config, override model: svm, _self_]")
    write_file(tmp_path / "yaml/tuned.yaml", "defaults: [config, override search: auto, _self_]")
    write_file(
        tmp_path / "yaml/plain.yaml", "defaults: [config, override experiment: null, _self_]"
    )
    write_file(tmp_path / "yaml/model/lstm.yaml", "name: another")
    with pytest.raises(SystemExit, match=re.escape(expected)):
        main(["train", *shlex.split(arguments)])
    assert not list(tmp_path.glob("outputs/*"))


def test_cfg_flag_prints_search_config_without_training(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    main(["train", "search=auto", "--cfg", "job", "--package", "vectors", "--resolve", "seed=7"])
    assert "seed: 7" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())
