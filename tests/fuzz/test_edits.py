"""Seeded edits of every kind of file either work or are refused with one of layermodel's errors."""

import random

import pytest

from layermodel.errors import LayerModelError
from tests.fuzz.targets import TARGETS


@pytest.fixture(autouse=True)
def array_executor(monkeypatch):
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", "array")


@pytest.mark.parametrize("target", TARGETS.values(), ids=list(TARGETS))
def test_the_unedited_file_works(target, tmp_path):
    target(b"", tmp_path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("count", [15, pytest.param(300, marks=pytest.mark.slow)])
@pytest.mark.parametrize("target", TARGETS.values(), ids=list(TARGETS))
def test_edited_files_work_or_are_refused(target, count, tmp_path):
    rng, refused = random.Random(count), 0
    for number in range(count):
        (folder := tmp_path / str(number)).mkdir()
        try:
            target(rng.randbytes(rng.randint(4, 12)), folder)
        except LayerModelError:
            refused += 1
    assert refused, "The edits do not reach the parser."
