import copy
import cProfile

import numpy as np
import pytest

from layermodel import (
    LayerModelHelper,
    ParameterSharing,
    core,
    instantiator,
    layers,
    modifiers,
    optimizers,
    schema,
)
from layermodel.errors import ArgumentError, DataError, LayerModelError, ModelError
from layermodel.layers import InstantiationContext, TagContext, Tags
from layermodel.model import parameter_sharing_context
from tests.model.support import Session, close, dense, fetch, id_list, new_model, number, struct


def names(blobs):
    return [str(blob) for blob in blobs]


def test_inputs_get_blobs_named_by_their_paths_unless_kept():
    with core.NameScope("in"):
        model = LayerModelHelper("m", struct(ids=id_list(3)), struct())
    assert names(model.input_feature_schema.field_blobs()) == ["in/ids:lengths", "in/ids:values"]
    kept = LayerModelHelper("m", model.input_feature_schema, struct(), keep_blobs=True)
    assert names(kept.input_feature_schema.field_blobs()) == ["in/ids:lengths", "in/ids:values"]
    kept.add_trainer_extra_schema(struct(label=number()))
    assert names(kept.trainer_extra_schema.field_blobs()) == ["label"]


def test_nets_declare_their_records_and_nothing_else():
    model, inputs = new_model({"label": number()}, x=dense(2))
    logit = model.FC(inputs.x, 1, output_to_metrics=True)
    model.loss = model.BatchLRLoss(struct(logit=logit, label=inputs.label))
    session = Session(model, score=model.Sigmoid(logit))
    assert session.predict_net.input_record().field_names() == ["x"]
    assert names(session.predict_net.external_outputs) == ["Sigmoid/field_0"]
    for net in session.train_net, session.eval_net:
        assert net.input_record().field_names() == ["x", "label"]
        assert names(net.external_outputs) == ["Sigmoid/field_0", "fc/output"]


def test_results_are_set_once_and_read_after_that():
    model, inputs = new_model(x=dense(2), ids=id_list(3))
    for name in "output_schema", "preproc_output_schema", "loss":
        with pytest.raises(ModelError, match=f"no {name} yet"):
            getattr(model, name)
        setattr(model, name, inputs.x)
        with pytest.raises(ModelError, match="set already"):
            setattr(model, name, inputs.x)
    model.clear_output_schema()
    with pytest.raises(ArgumentError, match="Wrap a List in a Struct"):
        model.add_output_schema("ids", inputs.ids)
    for name in "unnamed", "task", "task", "task":
        model.add_loss(inputs.x, name)
    assert model.loss.field_names() == ["unnamed", "unnamed_auto_0", "task", "task_auto_0", "task_auto_1"]


def test_metrics_and_predictions():
    model, inputs = new_model(x=dense(2))
    model.add_metric_field("a", inputs.x)
    model.add_metric_field("b", inputs.x)
    with pytest.raises(ModelError, match="already has the metric 'a'"):
        model.add_metric_field("a", inputs.x)
    model.filter_metrics_schema({"b"})
    assert model.metrics_schema.field_names() == ["b"]
    with pytest.raises(ModelError, match="no prediction"):
        _ = model.prediction
    model.add_prediction(inputs.x, 0.5)
    assert model.prediction == [(inputs.x, 0.5)]


def test_parameters_in_the_metrics_are_those_before_the_update():
    model, inputs = new_model(x=dense(2))
    model.loss = model.SumElements(model.AddBias(inputs.x, np.float32([5, 6]), params_to_metrics=True))
    close(Session(model, out=inputs.x).train(x=[[0, 0]])["add_bias/b"], [5, 6])
    close(fetch("add_bias/b"), [4, 5])


def test_global_constants():
    model, inputs = new_model(x=dense(1), ONE=number())
    values = {
        "f": 1.5,
        "i": np.int32([1, 2]),
        "big": [1 << 40],
        "b": [True],
        "s": ["é"],
        "x": np.float64([2]),
    }
    with core.NameScope("ignored"):
        blobs = {name: model.add_global_constant(name, value) for name, value in values.items()}
    assert blobs["f"] == "f"
    assert model.maybe_add_global_constant("f", 1.5) == "f"
    assert model.maybe_add_global_constant("NAN", np.nan) == "NAN"
    for refused in model.add_global_constant, model.maybe_add_global_constant:
        with pytest.raises(ModelError, match="'f' exists"):
            refused("f", 2.5)
    with pytest.raises(ArgumentError, match="either an array or an initializer"):
        model.add_global_constant("neither")
    Session(model, out=inputs.x).predict(x=[[7]], ONE=[7])  # fields of the same names do not overwrite them
    assert [fetch(blob).dtype for blob in blobs.values()] == [
        "float32",
        "int32",
        "int64",
        "bool",
        "O",
        "float32",
    ]
    assert [fetch(blob).tolist() for blob in blobs.values()] == [1.5, [1, 2], [1 << 40], [True], ["é"], [2]]
    assert fetch(model.global_constants["ONE"]) == 1


def test_create_param():
    model, _ = new_model(x=dense(1))
    with core.NameScope("tower"):
        param = model.create_param("w", None, ("GivenTensorFill", {"shape": [2, 1], "values": [1, 2]}))
        assert model.create_param(core.BlobReference("as_is"), [1], ("XavierFill",)).parameter == "as_is"
    assert (param.parameter, param.shape) == ("tower/w", [2, 1])
    for arguments, message in [
        ((7, [1], ("XavierFill",)), "string or a BlobReference"),
        (("w", [1], ("XavierFill", {"shape": [1]})), "has a shape"),
        (("w", [1], "XavierFill"), "Pass an array, or a fill operator"),
        (("w", [1], ("XaviarFill",)), "Did you mean 'XavierFill'"),
        (("w", [1], np.zeros(2)), r"has shape \[1\], but its initial array has \[2\]"),
        (("w", [1], ("XavierFill",), optimizers.SgdOptimizer), "Pass an instance"),
    ]:
        with pytest.raises(LayerModelError, match=message):
            model.create_param(*arguments)


def test_parameters_can_be_left_uninitialised():
    model, inputs = new_model(x=dense(2))
    model.set_initialize_params(False)
    model.output_schema = model.Relu(model.FC(inputs.x, 3))
    assert model.output_schema.field_type().shape == (3,)
    assert not instantiator.generate_training_nets(model)[0].BlobIsDefined("fc/w")


def test_a_default_optimizer_serves_the_layers_added_while_it_is_set():
    model, inputs = new_model(x=dense(1))
    first = model.AddBias(inputs.x, np.zeros(1), name="first")
    model.default_optimizer = optimizers.SgdOptimizer(0.25)
    model.loss = model.SumElements(model.AddBias(first, np.zeros(1), name="second"))
    Session(model, out=first).train(x=[[0]])
    close([fetch("first/b"), fetch("second/b")], [[-1], [-0.25]])


def test_sharing_resolves_the_longest_scope_and_chains():
    with ParameterSharing({"b": "a", "b/own": "c/"}), ParameterSharing({"d": "b"}), core.NameScope("d"):
        assert parameter_sharing_context.get_parameter_name("w") == "a/w"
        assert parameter_sharing_context.get_parameter_name("own/w") == "c/w"
    with pytest.raises(ModelError, match="circle"), ParameterSharing({"a": "b", "b": "a"}):
        parameter_sharing_context.get_parameter_name("a/w")
    for bad in ["a"], {"a": "a/b"}:
        with pytest.raises(LayerModelError), ParameterSharing(bad):
            pass


def test_a_shared_parameter_is_listed_per_user_and_created_once():
    model, inputs = new_model(x=dense(2))
    with ParameterSharing({"b": "a"}):
        model.output_schema = model.AddBias(model.AddBias(inputs.x, name="a"), name="b")
    assert names(model.get_parameter_blobs()) == ["a/b", "a/b"]
    assert names(model.params) == names(model.GetParams("a")) == ["a/b"]
    assert model.GetParams("b") == []
    assert [op.output[0] for op in instantiator.generate_training_nets(model)[0].Proto().op].count("a/b") == 1
    assert model.summary().parameters == 2


def test_users_of_one_table_must_agree_in_its_element_type():
    model, inputs = new_model(ids=id_list(3))
    model.SparseLookup(inputs.ids, 2, name="a", half_precision=True)
    with ParameterSharing({"b": "a"}), pytest.raises(ModelError, match=r"'a/w' has the type float16\[3, 2\]"):
        model.SparseLookup(inputs.ids, 2, "None", name="b")


def test_tags_nest_decorate_and_select_layers():
    model, inputs = new_model(x=dense(1))

    @Tags("inner")
    def tagged():
        assert TagContext.current().tags == ["outer", "inner"]
        return model.Negative(inputs.x, tags=["own"])

    with Tags("outer"):
        model.add_output_schema("tagged", tagged())
    model.add_output_schema("plain", model.Abs(inputs.x))
    assert [layer.tags for layer in model.layers] == [{"outer", "inner", "own"}, set()]
    assert instantiator.generate_predict_net(model, ["own"]).output_record().field_names() == ["tagged"]
    assert instantiator.generate_eval_net(model).output_record().field_names() == ["tagged", "plain"]


def test_the_members_that_caffe2_programs_read():
    model, inputs = new_model(x=dense(2), ids=id_list(3))
    model.FC(inputs.x, 3)
    with core.NameScope("tower"):
        model.SparseLookup(inputs.ids, 4)
    fc, lookup = model.layers
    assert names(model.GetAllParams())[:3] == ["fc/w", "fc/b", "tower/sparse_lookup/w"]
    assert model.InitProto().op[-1].output == [model.GetAllParams()[-1]]
    assert (fc.get_fp16_compatible_parameters(), fc.get_memory_usage()) == (["fc/w"], 36)
    assert lookup.get_fp16_compatible_parameters() == ["tower/sparse_lookup/w"]
    assert lookup.params[0].ps_param.sparse_key == "ids:values"


def test_the_forward_only_train_net_updates_nothing():
    model, inputs = new_model(x=dense(1))
    model.loss = model.output_schema = model.SumElements(model.AddBias(inputs.x))
    _, net = instantiator.generate_training_nets_forward_only(model)
    assert [op.type for op in net.Proto().op] == ["Add", "SumElements"]


def test_a_layer_stays_on_the_device_it_was_made_for():
    model, inputs = new_model(x=dense(1))
    with core.DeviceScope(core.DeviceOption(core.CUDA, 1)):
        hidden = model.FC(inputs.x, 1)
    model.output_schema = model.Relu(hidden)
    ops = instantiator.generate_predict_net(model).Proto().op
    assert [(op.device_option.device_type, op.device_option.device_id) for op in ops] == [
        (core.CUDA, 1),
        (0, 0),
    ]


def test_settings_are_checked():
    model, _ = new_model(x=dense(1))
    model.breakdown_map = {"new": 1, "old": 0}
    for bad in {"a": 0, "b": 2}, {"a": 0, "b": 0}, {0: 0}, ["a"]:
        with pytest.raises(ModelError, match="breakdown map"):
            model.breakdown_map = bad
    assert model.breakdown_map == {"new": 1, "old": 0}
    clipping = modifiers.GradientClipping("by_norm")
    model.add_post_grad_net_modifiers(clipping)
    for bad in clipping, [clipping]:
        with pytest.raises(LayerModelError):
            model.add_post_grad_net_modifiers(bad)


def test_a_misspelt_name_gets_a_suggestion():
    model, _ = new_model(x=dense(1))
    for wrong, right in {"SparseLookUp": "SparseLookup", "relu": "Relu", "add_los": "add_loss"}.items():
        with pytest.raises(AttributeError, match=f"Did you mean '{right}'"):
            getattr(model, wrong)
    assert {"FC", "Relu", "summary"} <= set(dir(model))


def test_a_refused_layer_names_itself_and_leaves_no_trace():
    model, inputs = new_model(x=dense(2), y=dense(3))
    with pytest.raises(DataError, match=r"Layer 'Add' \(Add\), added at .*test_helper.py:\d+.*'x'.*'y'"):
        model.Add([inputs.x, inputs.y])
    with pytest.raises(ModelError, match="Layer 'fc' \\(FC\\): output_dims is 0"):
        model.FC(inputs.x, 0)
    assert not model.layers and not model.params and not model.net.Proto().op
    assert model.FC(inputs.x, 1)() == "fc/output"


def test_operators_called_as_layers_get_true_types():
    model, inputs = new_model(x=dense(2, 3), n=number(np.int64))
    assert model.Flatten(inputs.x).field_type() == np.dtype((np.float32, (6,)))
    assert model.Cast(inputs.n, "small", to=core.DataType.INT32).field_type() == np.int32
    top = model.TopK(inputs.x, ["values", "indices"], k=2)
    assert top.field_types() == [np.dtype((np.float32, (2, 2))), np.dtype((np.int64, (2, 2)))]
    parts = model.FunctionalLayerSplit(inputs.x, 3, axis=2)
    assert parts.field_names() == ["field_0", "field_1", "field_2"]
    assert model.Relu(inputs.x, output_dtypes=(np.float32, (6,))).field_type().shape == (6,)


def test_sizes_that_only_a_batch_can_settle_do_not_stop_a_layer():
    model, inputs = new_model(a=dense(1), b=dense(1), c=dense(1), d=dense(1))
    halves = [model.Concat(inputs[pair], axis=0) for pair in (["a", "b"], ["c", "d"])]
    session = Session(model, out=model.Add(halves), square=model.MatMul([inputs.a, inputs.a], trans_b=1))
    close(session.predict(a=[[1]], b=[[2], [3]], c=[[4], [5]], d=[[6]])["out"], [[5], [7], [9]])
    assert model.output_schema.square.field_type().kind == "V"


def test_a_python_function_works_as_a_layer():
    def double(inputs, outputs):
        outputs[0].feed(inputs[0].data * 2)

    model, inputs = new_model(x=dense(2))
    doubled = model.Functional(
        inputs.x, 1, lambda net, x, out: net.Python(double)(x(), out()), output_dtypes=(np.float32, (2,))
    )
    close(
        Session(model, out=model.FC(doubled, 1, np.ones((1, 2)), np.zeros(1))).predict(x=[[1, 2]])["out"],
        [[6]],
    )


def test_building_a_wide_model_does_work_in_proportion_to_its_width():
    def calls(width):
        with cProfile.Profile() as profile:
            model, inputs = new_model({"label": number()}, **{f"f{i}": id_list(5) for i in range(width)})
            pooled = [model.SparseLookup(inputs[f"f{i}"], 2, "Sum") for i in range(width)]
            model.output_schema = logit = model.FC(model.Concat(pooled), 1)
            model.loss = model.BatchLRLoss(struct(logit=logit, label=inputs.label))
            instantiator.generate_training_nets(model)
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(400) < 4.2 * calls(100)


def test_a_copy_of_a_model_grows_on_its_own():
    model, inputs = new_model(x=dense(2))
    hidden = model.FC(inputs.x, 3)
    twin = copy.deepcopy(model)
    assert twin.Relu(hidden).field_type().shape == (3,)
    assert (len(model.layers), len(twin.layers)) == (1, 2)


def test_summary():
    model, inputs = new_model(x=dense(4), ids=id_list(1000))
    model.BatchNormalization(model.Concat([model.SparseLookup(inputs.ids, 8, "Sum"), inputs.x]))
    assert str(model.summary()).splitlines() == [
        "Layer                Type                Output row   Parameters    Memory",
        "--------------------------------------------------------------------------",
        "sparse_lookup        SparseLookup        float32[8]        8,001  31.3 KiB",
        "concat               Concat              float32[12]",
        "batch_normalization  BatchNormalization  float32[12]          48     192 B",
        "--------------------------------------------------------------------------",
        "test: 3 layers, 8,049 parameters (8,024 trainable), 31.4 KiB without optimizer state",
    ]


def test_the_picture_shows_layers_and_shapes():
    model, inputs = new_model(x=dense(4))
    model.Relu(model.FC(inputs.x, 3, name="hidden"))
    assert all(part in model.picture().dot for part in ("hidden", "15 parameters", "Relu", "float32[3]"))


def test_request_only_inputs_give_request_only_outputs():
    model, inputs = new_model(user=dense(2), item=dense(2))
    layers.set_request_only(inputs.user)
    assert layers.is_request_only_scalar(model.FC(inputs.user, 2))
    assert not layers.is_request_only_scalar(model.Concat([inputs.user, inputs.item]))


def test_id_list_helpers():
    ids = id_list(7)
    ids.lengths.set_metadata(schema.Metadata(expected_value=2.5))
    assert (layers.get_categorical_limit(ids), layers.get_avg_length(ids)) == (7, 2.5)
    assert layers.almost_equal_schemas(layers.IdListWithEvicted, layers.IdList)
    assert not layers.almost_equal_schemas(layers.IdScoreList, layers.IdList)
    with pytest.raises(NotImplementedError):
        layers.get_key(dense(2))
    with pytest.raises(ModelError, match="no metadata"):
        layers.get_key(layers.IdList)


def test_each_context_has_its_hook():
    model, inputs = new_model(a=dense(1), b=dense(1))
    model.SelectRecordByContext(struct(training=inputs.a, accumulate_pred=inputs.b))
    net = core.Net("accumulate")
    model.layers[0].add_operators(net, context=InstantiationContext.ACCUMULATE_PRED)
    assert names(net.external_inputs) == ["b"]
    with pytest.raises(ModelError, match="no field 'eval'"):
        model.layers[0].add_operators(net, context=InstantiationContext.EVAL)
    with pytest.raises(ModelError, match="needs an init net"):
        model.layers[0].add_operators(net)
