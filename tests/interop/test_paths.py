from pathlib import Path

import pytest

from layermodel import interop
from layermodel.interop import caffe2, onnx, tensorflow


@pytest.mark.parametrize(
    ("importer", "path"),
    [
        (caffe2, "~/caffe2/dlrm"),
        (caffe2, "~/caffe2/dlrm/model.minidb"),
        (onnx, "~/onnx/deepfm/model.onnx"),
        (tensorflow, "~/tensorflow/keras_mlp/model.pb"),
    ],
)
def test_a_tilde_stands_for_the_home_folder(importer, path, monkeypatch):
    fixtures = Path(__file__).parents[1] / "fixtures"
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(fixtures))
    expected = interop.load(fixtures / path[2:]).input_names
    assert importer.load(path).input_names == interop.load(path).input_names == expected
