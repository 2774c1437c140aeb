"""Ready-made edits of a module."""

from layermodel.core.wire import arguments_of, set_argument
from layermodel.errors import ModelError
from layermodel.nomnigraph.module import NNModule
from layermodel.nomnigraph.nodes import NeuralNetOperator, NodeRef


def transpose_network(nn: NNModule) -> None:
    """Run NCHW convolutions as NHWC. Every blob keeps its layout, and none is converted there and back."""
    if any(op.name == "ConvGradient" for op in nn.operators):
        raise ModelError("This net has gradients of convolutions. Transpose it before adding them.")
    channels_last: dict[NodeRef, NodeRef] = {}

    def convert(op_type: str, source: NodeRef, target: NodeRef, beside: NodeRef) -> None:
        op = nn.createNode(NeuralNetOperator(op_type))
        if beside.annotation.hasDeviceOption():
            op.annotation.device_option = beside.annotation.device_option
        nn.createEdge(source, op)
        nn.replaceProducer(target, op)

    def as_channels_last(tensor: NodeRef, reader: NodeRef) -> NodeRef:
        if tensor.hasProducer() and tensor.producer.name == "NHWC2NCHW":
            source: NodeRef = tensor.producer.inputs[0]
            return source
        if tensor not in channels_last:
            channels_last[tensor] = nn.createUniqueDataNode(f"{tensor.name}_nhwc")
            convert("NCHW2NHWC", tensor, channels_last[tensor], reader)
        return channels_last[tensor]

    for op in nn.controlFlow:
        definition, inputs = op.annotation.operator_def, op.inputs
        if op.name == "NCHW2NHWC" and inputs[0].hasProducer() and inputs[0].producer.name == "NHWC2NCHW":
            nn.replaceAllUsesWith(op.outputs[0], as_channels_last(inputs[0], op))
        elif op.name == "Conv" and arguments_of(definition).get("order", "NCHW") == "NCHW":
            set_argument(definition, "order", "NHWC")
            for position, tensor in enumerate(inputs):
                nn.deleteEdge(tensor, op)
                nn.createEdge(as_channels_last(tensor, op) if position < 2 else tensor, op)
            (output,) = op.outputs
            result = nn.createUniqueDataNode(f"{output.name}_nhwc")
            convert("NHWC2NCHW", result, output, op)
            nn.createEdge(op, result)
