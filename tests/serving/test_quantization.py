from dataclasses import replace

import numpy as np
import pytest

from layermodel import Predictor, core, schema, workspace
from layermodel.errors import ModelError
from layermodel.serving import SavedModel, quantize
from layermodel.serving.quantization import KINDS, encode_rows
from tests.serving.models import arrays_of, raw_rows, trained


def decoded(table, kind):
    if kind == "float16":
        return table.astype(np.float16).astype(np.float32)
    low, high = table.min(1, keepdims=True), table.max(1, keepdims=True)
    step = (high.astype(np.float64) - low) / (255 if kind == "int8" else 15)
    return (low + np.rint((table - low) / step) * step).astype(np.float32)


def test_eight_bit_codes():
    codes, scale, offset = encode_rows(np.float32([[0, 0.4, 1], [0.5, 0.5, 0.5], [-3e38, 0, 3e38]]), 8)
    assert codes[:2].tolist() == [[0, 102, 255], [0, 0, 0]]
    assert (codes[1] * scale[1] + offset[1]).tolist() == [0.5] * 3
    assert np.isfinite(scale).all()


def test_the_error_is_at_most_half_a_step():
    table = np.random.default_rng(0).standard_normal((40_000, 33), np.float32)
    codes, scale, offset = encode_rows(table, 8)
    error = np.abs(codes * scale[:, None] + offset[:, None] - table).max(1)
    assert (error <= np.ptp(table, axis=1) / 510 + 1e-6).all()


@pytest.mark.parametrize(("kind", "width"), [("int8", 8), ("int4", 8), ("int4", 7), ("float16", 8)])
def test_scores_are_those_of_the_decoded_tables(kind, width, executor, tmp_path):
    model = SavedModel.from_net(trained(width)[1])
    result = quantize(model, kind)
    assert len(result.tables) == 2 and 0 < result.largest_change < 0.2
    rounded = {name: decoded(model.parameters[name], kind) for name in result.tables}
    reference = Predictor.from_model(replace(model, parameters={**model.parameters, **rounded}))
    result.model.save(tmp_path / "model")
    loaded, rows = Predictor.load(tmp_path / "model"), raw_rows(30)
    assert not set(result.tables) & set(loaded.model.parameters)
    np.testing.assert_allclose(loaded.predict(rows)[0], reference.predict(rows)[0], atol=1e-5)


@pytest.mark.parametrize(("kind", "factor"), [("int8", 3.5), ("int4", 6.4), ("float16", 2)])
def test_tables_of_width_64_shrink_and_are_never_decoded_whole(kind, factor):
    result = quantize(SavedModel.from_net(trained(64, steps=0)[1]), kind)
    assert result.bytes_before / result.bytes_after >= factor
    program, arrays = Predictor.from_model(result.model).program, arrays_of(raw_rows(3))
    graph = program.graph_for([arrays[name] for name in program.inputs])
    tables = [node.inputs[0] for node in graph.nodes if node.op.name == "Gather" and node.inputs[0].ndim == 2]
    assert len(tables) == 2 and all(table.dtype != np.float32 for table in tables)


@pytest.mark.parametrize("kind", KINDS)
def test_only_tables_that_are_just_looked_up_change(kind):
    net = core.Net("tables")
    ids = net.set_input_record(
        schema.Scalar((np.int64, (2,)), metadata=schema.Metadata(categorical_limit=5))
    )()
    for name, shape in {"cube": (5, 3, 3), "tied": (5, 4), "vector": (5,)}.items():
        workspace.FeedBlob(name, np.random.default_rng(0).random(shape, np.float32))
        net.AddExternalOutput(net.Gather([name, ids]))
    net.AddExternalOutput(net.Relu("tied"))
    result = quantize(SavedModel.from_net(net), kind)
    assert result.tables == ("cube",) and result.largest_change < 1 / 30


def test_refusals():
    model = SavedModel.from_net(trained()[1])
    with pytest.raises(ModelError, match="int8, int4, float16"):
        quantize(model, "int2")
    with pytest.raises(ModelError, match="float16 cannot"):
        quantize(replace(model, parameters={n: a * 1e8 for n, a in model.parameters.items()}), "float16")
    assert quantize(quantize(model).model).tables == ()
