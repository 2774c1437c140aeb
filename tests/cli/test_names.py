"""A column's name is only a name, from training through scoring, the report and the ONNX export."""

import csv
import io
import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from tests.cli.test_commands import run  # noqa: F401

ODD = [
    'say "hi"',
    "it's",
    "a.b",
    "a:b",
    "../a/b\\c",
    "größe 名前",
    "<script>alert(1)</script>",
    '"; DROP TABLE rows; --',
    "$\\frac{$ {0} %s [/red]",
    "lengths",
    "a%3Ab",
    "x, y",
]


def write(names):
    random = np.random.default_rng(0)
    with open("odd.csv", "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(names)
        for i in range(200):
            x, shop = random.normal(), random.integers(4)
            features = [round(x, 3), f"s{shop}", f"t{i % 3}|t{i % 5}"]
            writer.writerow([int(x + shop > 1.5), i // 10, 1 + i % 2, *features * (len(names) // 3 - 1)])


def listed(*names):
    return ",".join(name.replace(",", "\\,") for name in names)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.parametrize("shift", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, len(ODD)))])
def test_odd_names_in_every_role(run, shift):  # noqa: F811
    names = ODD[shift:] + ODD[:shift]
    label, group, weight, *features = names
    write(names)
    roles = ["--label", listed(label), "--group", group, "--weight", weight, "--drop", listed(features.pop())]
    run("train", "odd.csv", *roles, "--config", "small.toml", "--out", "model")

    page = Page(Path("model/report.html").read_text("utf-8"))
    assert "script" not in page.tags and {label, *features} <= set(page.texts)
    found = json.loads(run("evaluate", "model", "odd.csv", "--json").out)
    assert found["rows"] == 200 and set(found["unknown"]) <= set(features)

    kept = ["--keep", listed(*names)]
    header, *rows = csv.reader(io.StringIO(run("predict", "model", "odd.csv", *kept).out))
    assert header == [*names, "score"] and len(rows) == 200

    run("export", "model", "--onnx", "model.onnx", "--data", "odd.csv")
    taken = {entry.name for entry in onnxruntime.InferenceSession("model.onnx").get_inputs()}
    assert {name.removesuffix(":lengths").removesuffix(":values") for name in taken} == set(features)
