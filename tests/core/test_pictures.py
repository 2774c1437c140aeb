import shutil
import sys
from xml.etree import ElementTree

import pytest

from layermodel import core
from layermodel.errors import ModelError

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz's program is not installed")
AWKWARD = ['a"]; n9 [image="x', "<script>alert(1)</script>", "back\\slash\\N\\", "&lt;é"]


def net_reading(*names):
    net = core.Net("net")
    net.Relu(net.Sum(names, "y"), "y")
    return net


def test_an_overwritten_blob_is_drawn_once_per_value():
    dot = net_reading("x").picture().dot
    assert (dot.count('label="y"'), dot.count("->")) == (2, 4)


def test_names_are_escaped_in_dot():
    dot = net_reading('q"\\', "&lt;", "two\nlines\0").picture().dot
    assert r'label="q\"\\"' in dot and 'label="&amp;lt;"' in dot and r'label="two\\nlines\\x00"' in dot


@needs_dot
def test_names_stay_text_in_svg(tmp_path):
    net = net_reading(*AWKWARD)
    net.picture().save(tmp_path / "net.svg")
    for root in (ElementTree.parse(tmp_path / "net.svg"), ElementTree.fromstring(net._repr_svg_())):
        assert {text.text for text in root.iterfind(".//{*}text")} == {*AWKWARD, "Sum", "Relu", "y"}


def test_without_the_extra_a_picture_names_it_and_a_notebook_shows_text(monkeypatch):
    monkeypatch.setitem(sys.modules, "graphviz", None)
    with pytest.raises(ImportError, match=r"pip install 'layermodel\[viz\]'"):
        net_reading("x").picture().svg()
    assert net_reading("x")._repr_svg_() is None


def test_without_the_program_only_dot_text_can_be_saved(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", "")
    picture = net_reading("é").picture()
    with pytest.raises(ImportError, match="install graphviz"):
        picture.save(tmp_path / "net.svg")
    with pytest.raises(ModelError, match=r"\.svg or \.dot"):
        picture.save(tmp_path / "net.png")
    picture.save(tmp_path / "net.dot")
    assert [path.read_text("utf-8") for path in tmp_path.iterdir()] == [picture.dot]
