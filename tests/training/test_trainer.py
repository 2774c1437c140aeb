import math
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from layermodel import LayerModelHelper, Predictor, Trainer, optimizers, regularizers, schema, workspace
from layermodel.errors import ArgumentError, DataError, ModelError, NonFiniteError
from layermodel.schema import Scalar, Struct
from layermodel.training import ProgressBar, TensorBoard, metrics
from tests.training.models import FLOAT, OnCheck, assert_same_bits, click_model, clicks, id_list, table_model


def scores_of(predictor, data):
    lengths = np.int32([len(row) for row in data["ids"]])
    ids = np.int64([i for row in data["ids"] for i in row])
    return predictor.run([np.float32(data["dense"]), lengths, ids])["score"][:, 0]


def snapshot(trainer):
    return {name: array.copy() for name, array in trainer.parameters.items()}


def test_fit_evaluate_and_save(executor, tmp_path):
    trainer, valid = Trainer(click_model()), clicks(300, seed=1)
    progress = trainer.fit(clicks(1000), valid, epochs=4, batch_size=64, averaging=0.5)
    found = trainer.evaluate(valid)
    assert found["auc"] > 0.85 and found["loss"] == approx(found["log_loss"], abs=1e-6)
    assert found == approx(progress.best.metrics)
    trainer.save(tmp_path / "model")
    scores = scores_of(Predictor.load(tmp_path / "model"), valid)
    assert metrics.log_loss(valid["label"], scores) == approx(found["log_loss"], abs=1e-5)
    assert not workspace.Blobs()


def test_a_seed_decides_everything():
    def trained(seed):
        trainer = Trainer(click_model(), seed=seed)
        trainer.fit(clicks(100), epochs=2, batch_size=32)
        return trainer.parameters

    assert_same_bits(trained(1), trained(1))
    assert not np.array_equal(trained(1)["mlp/w_0"], trained(2)["mlp/w_0"])


def test_every_form_of_data_gives_the_same():
    data, trainer = clicks(50), Trainer(click_model())
    leaves = {
        "dense": data["dense"],
        "ids:lengths": list(map(len, data["ids"])),
        "ids:values": sum(data["ids"], []),
        "label": data["label"],
    }
    frame = pd.DataFrame(data | {"dense": list(data["dense"])})
    record = schema.from_column_list(list(leaves), col_blobs=[np.array(x) for x in leaves.values()])
    assert (
        trainer.evaluate(data)
        == trainer.evaluate(leaves)
        == trainer.evaluate(frame)
        == trainer.evaluate(record)
    )


def test_metrics_do_not_depend_on_the_batches():
    data, trainer = clicks(50), Trainer(click_model(), metrics=lambda x: {"rows": len(x["score"])})
    whole = trainer.evaluate(data)
    assert whole["rows"] == 50
    for batch_size in (1, 7, 49):
        assert trainer.evaluate(data, batch_size) == approx(whole, abs=1e-6)


def test_each_epoch_sees_each_row_once():
    trainer = Trainer(table_model(70, optimizers.SgdOptimizer(1)))
    trainer.parameters["embedding/w"][:] = 5
    progress = trainer.fit({"id": np.arange(70)}, epochs=3, batch_size=16)
    assert (trainer.parameters["embedding/w"] == 2).all()
    assert (progress.step, progress.examples, progress.checks[-1].epoch) == (15, 210, 3)


def test_a_last_batch_of_one_row_with_batch_norm():
    trainer, data = Trainer(click_model(batch_norm=True)), clicks(5)
    trainer.fit(data, epochs=2, batch_size=4)
    predictor = trainer.predictor()
    alone = [scores_of(predictor, {name: x[i : i + 1] for name, x in data.items()})[0] for i in range(5)]
    assert scores_of(predictor, data) == approx(alone, abs=1e-6) and np.isfinite(alone).all()


def test_a_column_of_predictions_does_not_broadcast_against_the_labels():
    model = LayerModelHelper("m", Struct(("x", Scalar((np.float32, (1,))))), Struct(("label", FLOAT)))
    model.output_schema = x = model.input_feature_schema.x
    model.loss = model.BatchMSELoss(Struct(("prediction", x), ("label", model.trainer_extra_schema.label)))
    assert Trainer(model).evaluate({"x": [[0], [1]], "label": [0, 1]}) == {"loss": 0, "rmse": 0}


def test_the_best_check_is_the_model_that_is_kept_and_saved(tmp_path):
    losses, seen = iter([0.50, 0.55, 0.60]), []
    trainer = Trainer(
        table_model(1, optimizers.SgdOptimizer(1)), metrics=lambda _: {"log_loss": next(losses)}
    )
    watch = OnCheck(lambda _: seen.append(trainer.parameters["embedding/w"].item()))
    data = {"id": np.zeros(8, int)}
    losses = iter([0.7, *losses])  # naming a metric tries it once before training
    progress = trainer.fit(
        data, data, batch_size=1, monitor="log_loss", check_every=2, patience=2, callbacks=[watch]
    )
    assert seen == [-2, -4, -6] and progress.epoch == 0 and progress.best.step == 2
    trainer.save(tmp_path / "model")
    assert Predictor.load(tmp_path / "model").run([np.int64([0])])[0].item() == -2


def test_memorising_ids_gains_nothing_on_new_ones():
    random = np.random.default_rng(0)
    train, valid = (
        {
            "dense": np.zeros((2000, 3)),
            "ids": np.arange(start, start + 2000)[:, None],
            "label": random.integers(2, size=2000),
        }
        for start in (0, 2000)
    )
    trainer = Trainer(click_model(4000, optimizers.AdagradOptimizer(0.3), dropout=0))
    progress = trainer.fit(train, valid, epochs=5, patience=99)
    assert progress.checks[-1].train_loss < 0.01
    assert min(check.metrics["log_loss"] for check in progress.checks) > math.log(2) - 0.01
    assert trainer.evaluate(valid)["log_loss"] == approx(math.log(2), abs=0.01)


def test_averaging_follows_the_checks():
    trainer = Trainer(table_model(1, optimizers.SgdOptimizer(1)))
    trainer.fit({"id": [0, 0, 0]}, epochs=1, batch_size=1, check_every=1, averaging=0.4)
    assert trainer.parameters["embedding/w"].item() == approx(0.4 * (-1 / 3 - 2 * 2 / 3) + 0.6 * -3)


def test_a_penalty_on_touched_rows_allocates_nothing_the_size_of_the_table():
    rows = 2_000_000
    model = LayerModelHelper("m", Struct(("ids", id_list(rows))), Struct())
    pooled = model.SparseLookup(
        model.input_feature_schema.ids,
        1,
        "Sum",
        weight_init=("ConstantFill", {"value": 1.0}),
        weight_optim=optimizers.SgdOptimizer(0.1),
        regularizer=regularizers.SparseL2Norm(0.1),
    )
    model.output_schema, model.loss = pooled, model.SumElements(model.Scale(pooled, scale=0.0))
    trainer = Trainer(model)
    tracemalloc.start()
    with pytest.warns(UserWarning, match="loss was 0"):
        trainer.fit({"ids": [[0, 0], [], [0]]}, epochs=1, batch_size=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert trainer.parameters["sparse_lookup/w"][:2, 0] == approx([0.81, 1]) and peak < rows


def test_an_infinite_feature_is_reported_with_its_step_and_changes_nothing(executor):
    trainer, data, before = Trainer(click_model()), clicks(64), []
    data["dense"][5, 1] = np.inf
    watch = OnCheck(lambda _: before.append(snapshot(trainer)))
    before.append(snapshot(trainer))
    with pytest.raises(NonFiniteError, match="Field 'dense' holds inf") as error:
        trainer.fit(data, batch_size=8, check_every=1, callbacks=[watch])
    assert str(error.value).startswith(f"Step {len(before)} (epoch 1)")
    assert_same_bits(trainer.parameters, before[-1])


def test_frozen_parameters_stay():
    model = click_model()
    trainer = Trainer(model, freeze=["sparse_lookup", "*/b_0"])
    before = snapshot(trainer)
    trainer.fit(clicks(50), epochs=1)
    moved = {str(p) for p in model.params if not np.array_equal(before[str(p)], trainer.parameters[str(p)])}
    assert moved == {"mlp/w_0", "mlp/w_1", "mlp/b_1"}
    assert "sparse_lookup/w_first_moment" in Trainer(model).parameters


def test_state_that_grows_is_kept():
    model = LayerModelHelper("m", Struct(("key", Scalar(np.int64))), Struct())
    model.default_optimizer = optimizers.SgdOptimizer(1)
    vectors = model.EmbeddingLookup(model.MapToRange(model.input_feature_schema.key, 9).indices, 9, 1, std=0)
    model.output_schema, model.loss = vectors, model.SumElements(vectors)
    trainer = Trainer(model)
    trainer.fit({"key": [50, 70, 50, 90, 50]}, epochs=2, batch_size=2)
    assert trainer.predictor().run([np.int64([50, 70, 90, 1])])[0].ravel().tolist() == [-6, -2, -2, 0]


def test_a_callback_can_stop_the_run_and_logs_are_written(tmp_path, capsys):
    stop = OnCheck(lambda progress: setattr(progress, "stopped", progress.step >= 4))
    callbacks = [stop, ProgressBar(), TensorBoard(tmp_path)]
    assert Trainer(click_model()).fit(clicks(64), clicks(20), batch_size=16, callbacks=callbacks).step == 4
    assert "examples/s" in capsys.readouterr().err
    assert b"valid/auc" in next(tmp_path.iterdir()).read_bytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ids": [[0.5]] * 4}, "'ids:values' must be int64, but is float64"),
        ({"ids": [1, 2, 3, 4]}, "a list in each row"),
        ({"label": [0, 1]}, "'label' has 2 rows"),
        ({"ids:lengths": [1, 1, 0, 0], "ids:values": [7, 8, 9]}, "'ids:lengths' adds up to 2"),
        ({"ids:lengths": [4, -1, 0, 0], "ids:values": [7, 8, 9]}, "holds -1"),
        ({"ids:lengths": [2**32, 0, 0, 0], "ids:values": []}, "does not fit"),
        ({"dense": np.zeros((4, 2))}, r"shape \[rows, 3\]"),
        ({"dense": [[1, 2, 3], [1], [], []]}, "'dense'"),
        ({"ids": [[20]] * 4}, "id 20"),
    ],
)
def test_bad_data_is_refused(change, message):
    with pytest.raises(DataError, match=message):
        Trainer(click_model()).fit(clicks(4) | change)


def test_bad_arguments_are_refused():
    trainer, data = Trainer(click_model()), clicks(4)
    before = snapshot(trainer)
    for call, kind, message in [
        (lambda: trainer.fit(data, data, monitor="aucc"), ModelError, "Did you mean 'auc'"),
        (lambda: trainer.fit(data, epochs=0), ModelError, "epochs is 0"),
        (lambda: trainer.fit(data, resume=True), ModelError, "nothing to resume"),
        (lambda: trainer.fit(clicks(0)), DataError, "no rows"),
        (lambda: trainer.fit({"dense": [], "ids": [], "Label": []}), DataError, "Did you mean 'Label'"),
        (lambda: trainer.fit([1, 2]), ArgumentError, "Give a dict"),
        (lambda: Trainer(click_model(), freeze="mlpp"), ModelError, "Did you mean 'mlp'"),
        (lambda: Trainer(click_model(), device="tpu"), ModelError, "cpu, cuda"),
    ]:
        with pytest.raises(kind, match=message):
            call()
    assert_same_bits(trainer.parameters, before)


def test_warm_start_moves_rows_and_their_optimizer_state():
    def trainer(rows, dim=1):
        return Trainer(table_model(rows, optimizers.AdagradOptimizer(0.1, rowWise=True), dim))

    old, new = trainer(2), trainer(3)
    old.parameters["embedding/w"][:] = [[1], [2]]
    old.parameters["embedding/w_avg_squared_sum"][:] = [10, 20]
    moves = {"embedding/w": (np.array([0, 1]), np.array([2, 0]))}
    result = new.warm_start(old.parameters | {"gone/w": np.ones(1)}, moves)
    assert new.parameters["embedding/w"].ravel().tolist() == [2, 0, 1]
    assert new.parameters["embedding/w_avg_squared_sum"].tolist() == [20, 0, 10]
    assert (result.rows, result.dropped) == ({"embedding/w": (2, 1, 0)}, ["gone/w"])
    for other, rows in (trainer(3, dim=2), moves), (trainer(3), None):
        with pytest.raises(ModelError, match="'embedding/w' has the shape"):
            other.warm_start(old.parameters, rows)
