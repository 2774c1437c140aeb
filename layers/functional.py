"""Layers that have no maths of their own."""

from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any

from layermodel import schema
from layermodel.core import Net
from layermodel.model import InstantiationContext, LayerModelHelper, ModelLayer
from layermodel.model.id_lists import describe
from layermodel.schema import Field, Struct


class Functional(ModelLayer):
    """Run `function(net, input_record, output_record, **kwargs)` in every net.

    `output_names_or_num` is 1 or a name for a Scalar, another count for a Tuple, a list of names for a
    Struct, or a ready record. Types are inferred, unless `output_dtypes` gives one, or one per output.
    `model.Relu(x)` and `model.Add([a, b])` are this layer with a single operator.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Any,
        output_names_or_num: Any,
        function: Callable[..., Any],
        name: str = "functional",
        output_dtypes: Any = None,
        tags: str | Iterable[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, schema.as_record(input_record), tags=tags)
        self.function, self.kwargs = function, kwargs
        outputs = self._outputs(output_names_or_num)
        if output_dtypes is not None:
            leaves = outputs.all_scalars()
            dtypes = output_dtypes if isinstance(output_dtypes, list) else [output_dtypes] * len(leaves)
            if len(dtypes) != len(leaves):
                raise self.error(
                    f"it has {len(leaves)} outputs, but output_dtypes lists {len(dtypes)} types."
                )
            for leaf, dtype in zip(leaves, dtypes):
                leaf.set_type(dtype)
        self.output_schema = outputs

    def _outputs(self, wanted: Any) -> Field:
        if isinstance(wanted, Field):
            return wanted
        if isinstance(wanted, str):
            return self.inferred_output(wanted)
        if isinstance(wanted, Integral) and int(wanted) >= 0:
            leaves = [self.inferred_output(f"field_{i}") for i in range(int(wanted))]
            return leaves[0] if len(leaves) == 1 else schema.Tuple(*leaves)
        if isinstance(wanted, list | tuple) and all(isinstance(name, str) for name in wanted):
            return Struct(*[(name, self.inferred_output(name)) for name in wanted])
        raise self.error(f"the outputs are a count, a name, a list of names or a record, not {wanted!r}.")

    def add_ops(self, net: Net) -> None:
        self.function(net, self.input_record, self.output_schema, **self.kwargs)


class SelectRecordByContext(ModelLayer):
    """Pass on a different record in each net.

    The input is a Struct of equal schemas. Each net takes the field named after its context (`training`,
    `eval`, `prediction` or `accumulate_pred`), or else `default_output_record_field`. The compiler
    decides whether to copy, so `use_copy` only changes the operator's name.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Struct,
        name: str = "select_record_by_context",
        check_field_metas: bool = True,
        use_copy: bool = False,
        default_output_record_field: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.choices = dict(input_record.get_children()) if isinstance(input_record, Struct) else {}
        if len(self.choices) < 2:
            raise self.error(f"it takes a Struct of two or more records, but got {describe(input_record)}.")
        (first_name, first), *others = self.choices.items()
        for other_name, other in others:
            if not schema.equal_schemas(first, other, check_field_metas=check_field_metas):
                raise self.error(
                    f"{first_name!r} ({describe(first)}) and {other_name!r} ({describe(other)}) "
                    "must have the same fields, types and metadata."
                )
        if default_output_record_field not in (None, *self.choices):
            raise self.error(f"the default {default_output_record_field!r} is not in {list(self.choices)}.")
        self.default, self.use_copy = default_output_record_field, use_copy
        names = [self.get_next_blob_reference(path or "output") for path in first.field_names()]
        self.output_schema = schema.from_blob_list(first, names)

    def _select(self, net: Net, context: str) -> None:
        chosen = context if context in self.choices else self.default
        if chosen is None:
            raise self.error(f"it has no field {context!r}. Add one, or set default_output_record_field.")
        for source, target in zip(self.choices[chosen].field_blobs(), self.output_schema.field_blobs()):
            (net.Copy if self.use_copy else net.Alias)(source, target)

    def add_ops(self, net: Net) -> None:
        self._select(net, InstantiationContext.PREDICTION)

    def add_eval_ops(self, net: Net) -> None:
        self._select(net, InstantiationContext.EVAL)

    def add_train_ops(self, net: Net) -> None:
        self._select(net, InstantiationContext.TRAINING)

    def add_ops_to_accumulate_pred(self, net: Net) -> None:
        self._select(net, InstantiationContext.ACCUMULATE_PRED)
