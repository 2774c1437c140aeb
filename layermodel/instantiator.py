"""Makes a model's nets. They share parameters by name, and only the train init net creates those."""

from collections.abc import Iterable

from layermodel.core import BlobReference, DataType, Net
from layermodel.model import InstantiationContext, LayerModelHelper
from layermodel.model.records import as_struct
from layermodel.model.tags import EXCLUDED_BY, tag_list
from layermodel.schema import Field, Struct

__all__ = [
    "RANDOM_STEP",
    "generate_eval_net",
    "generate_predict_net",
    "generate_training_nets",
    "generate_training_nets_forward_only",
    "shrink_output_schema",
]

# Counts the train net's runs. Random numbers depend on it, so a checkpoint that holds it resumes them.
RANDOM_STEP = BlobReference("train_net/random_step")

IncludeTags = str | Iterable[str] | None


def generate_predict_net(model: LayerModelHelper, include_tags: IncludeTags = None) -> Net:
    """The net from the features to the outputs. With `include_tags`, of the layers that carry one of them."""
    net = _forward(model, "predict_net", InstantiationContext.PREDICTION, include_tags)
    model.apply_seed(net)
    return net


def generate_eval_net(model: LayerModelHelper, include_tags: IncludeTags = None) -> Net:
    """The net from the features and labels to the outputs and metrics. It changes no state."""
    net = _forward(model, "eval_net", InstantiationContext.EVAL, include_tags)
    model.apply_seed(net)
    return net


def generate_training_nets_forward_only(
    model: LayerModelHelper, include_tags: IncludeTags = None
) -> tuple[Net, Net]:
    """The init net, and the train net without its backward pass and updates."""
    init_net, net = _training_forward(model, include_tags)
    model.apply_seed(init_net)
    model.apply_seed(net)
    return init_net, net


def generate_training_nets(model: LayerModelHelper, include_tags: IncludeTags = None) -> tuple[Net, Net]:
    """The init net, to be run once, and the train net, which takes one step on a batch each time it runs."""
    init_net, net = _training_forward(model, include_tags)
    model.apply_regularizers_on_loss(net, init_net)
    if model.has_loss():
        gradients = net.AddGradientOperators(model.loss.field_blobs())
        model.apply_post_grad_net_modifiers(net, init_net, gradients, modify_output_record=True)
        model.apply_optimizers(net, init_net, gradients)
        model.apply_regularizers_after_optimizer(net, init_net, gradients)
        model.apply_final_net_modifiers(net, init_net, gradients, modify_output_record=True)
    model.apply_seed(init_net)
    model.apply_seed(net)
    return init_net, net


def shrink_output_schema(net: Net, record: Field) -> Field:
    """The record without the fields whose blobs the net lacks."""
    if isinstance(record, Struct):
        children = [(name, shrink_output_schema(net, child)) for name, child in record.get_children()]
        return Struct(*[(name, child) for name, child in children if child.all_scalars()])
    return record if all(map(net.BlobIsDefined, record.field_blobs())) else Struct()


def _training_forward(model: LayerModelHelper, include_tags: IncludeTags) -> tuple[Net, Net]:
    init_net = model.create_init_net("train_init_net")
    net = _forward(model, "train_net", InstantiationContext.TRAINING, include_tags, init_net)
    init_net.ConstantFill([], RANDOM_STEP, shape=[1], value=0, dtype=DataType.INT64)
    net.count_random_steps_in(RANDOM_STEP)
    return init_net, net


def _forward(
    model: LayerModelHelper, name: str, context: str, include_tags: IncludeTags, init_net: Net | None = None
) -> Net:
    inputs, outputs = model.input_feature_schema, model.output_schema
    if context != InstantiationContext.PREDICTION:
        inputs = _joined(inputs, "input", model.trainer_extra_schema)
        outputs = _joined(outputs, "output", model.metrics_schema)
    net, wanted = Net(name), set(tag_list(include_tags))
    net.set_input_record(inputs.clone())
    for layer in model.layers:
        if EXCLUDED_BY[context] not in layer.tags and (include_tags is None or wanted & layer.tags):
            layer.add_operators(net, init_net, context)
    net.set_output_record(shrink_output_schema(net, outputs))
    return net


def _joined(record: Field, name: str, more: Field) -> Field:
    return as_struct(record, name) + as_struct(more, "extra") if more.all_scalars() else record
