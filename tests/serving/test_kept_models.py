"""Models that earlier releases saved still open, and still give their scores."""

import json
from pathlib import Path

import numpy as np
import pytest

from layermodel import Predictor, Ranker
from layermodel.serving.saved_model import FORMAT

KEPT = Path(__file__).parents[1] / "fixtures/saved_models"


def recorded(path):
    cases = list(map(json.loads, path.read_text().splitlines()))
    return [case["row"] for case in cases], [case["score"] for case in cases]


def test_every_format_version_has_kept_models():
    assert all(any((KEPT / f"format_{version + 1}").glob("*.jsonl")) for version in range(FORMAT.version))


@pytest.mark.parametrize("path", sorted(KEPT.glob("*/*.jsonl")), ids=lambda p: f"{p.parent.name}/{p.stem}")
def test_a_kept_model_gives_its_scores(path, executor):
    rows, scores = recorded(path)
    np.testing.assert_allclose(
        Predictor.load(path.with_suffix("")).predict(rows)["score"].ravel(), scores, atol=1e-5
    )


def test_a_kept_model_opens_as_a_ranker():
    rows, scores = recorded(KEPT / "format_1/default.jsonl")
    np.testing.assert_allclose(Ranker.load(KEPT / "format_1/default").predict(rows), scores, atol=1e-5)
