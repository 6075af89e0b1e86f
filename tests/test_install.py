"""The version ranges include the pinned versions, and results are version-independent."""

import re
import tomllib

from helpers import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from sentlab.config.composing import compose_config
from sentlab.features.chars import Chars

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = [line for lines in PROJECT["optional-dependencies"].values() for line in lines]
ALLOWED_SPECIFIERS = {
    canonicalize_name(requirement.name): requirement.specifier
    for requirement in map(Requirement, [*PROJECT["dependencies"], *EXTRAS])
}
CONSTRAINT_LINES = (ROOT / "constraints.txt").read_text("utf-8").splitlines()
PINNED_VERSIONS = dict(line.partition(" ;")[0].split("==") for line in CONSTRAINT_LINES)


def test_every_requirement_is_pinned_to_an_allowed_version():
    for name in ALLOWED_SPECIFIERS.keys() - {"sentlab"}:
        assert ALLOWED_SPECIFIERS[name].contains(PINNED_VERSIONS[name], prereleases=True), name


def test_pins_contain_no_urls():
    assert [line for line in CONSTRAINT_LINES if "://" in line] == []


def test_make_quick_names_existing_test_files():
    (names,) = re.findall(r"^QUICK_TESTS := (.+)", (ROOT / "Makefile").read_text("utf-8"), re.M)
    assert [name for name in names.split() if not (ROOT / f"tests/test_{name}.py").exists()] == []


def test_every_dependency_has_a_lower_bound():
    assert [line for line in PROJECT["dependencies"] if ">=" not in line] == []


def test_numba_requirement_excludes_untested_minor_versions():
    major, minor, _ = PINNED_VERSIONS["numba"].split(".")
    assert f"{major}.{int(minor) + 1}.0" not in ALLOWED_SPECIFIERS["numba"]


def test_unicode_composition_is_independent_of_arrow_version():
    settings = Chars.Settings.parse(compose_config(["model=char_cnn"])["featurizer"])
    texts = ["좋아", "\u1112\u1161\u11ab", "Cafe\u0301", "ｶﾞﬁ"]
    assert Chars(settings).tokenize(texts).lists() == [
        ["좋", "아"],
        ["\ud55c"],
        ["c", "a", "f", "\xe9"],
        ["\u30ac", "f", "i"],
    ]
