"""`Predictor`: scores arrays or raw rows with a trained model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sized
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from layermodel.core import Net
from layermodel.core.wire import Message
from layermodel.errors import did_you_mean
from layermodel.graph import Array
from layermodel.ops.primitives.libraries import aligned_copy
from layermodel.runtime.results import owned
from layermodel.serving.init_nets import model_from_nets
from layermodel.serving.leaves import ROWS_AT_ONCE, Batch, in_batches, in_order, picker
from layermodel.serving.programs import program_for
from layermodel.serving.ranking import Ranking, RequestScorer, best, context_columns, names_in
from layermodel.serving.rows import Converter, converter_for
from layermodel.serving.saved_model import SavedModel
from layermodel.serving.storage import PathLike

if TYPE_CHECKING:
    from layermodel.data import DataSpec
    from layermodel.serving.tables import TableScorer

# Contexts that differ only in the order of their keys, or in keys that the model ignores, share a program.
_SCORERS_KEPT, _PROGRAMS_KEPT = 1024, 16


class Outputs(list[Array]):
    """A model's outputs: a list of arrays that can also be indexed by field name or blob name."""

    __slots__ = ("_positions",)
    _positions: Mapping[str, int]  # the fields' names come first

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, int | slice) or hasattr(key, "__index__"):
            return super().__getitem__(key)
        if str(key) not in self._positions:
            advice = did_you_mean(str(key), self._positions) or f" The outputs are: {', '.join(self.names)}."
            raise KeyError(f"The model has no output {str(key)!r}.{advice}")
        return super().__getitem__(self._positions[str(key)])

    @property
    def names(self) -> list[str]:
        """The outputs' field names, in order."""
        return list(self._positions)[: len(self)]

    def items(self) -> list[tuple[str, Array]]:
        """The pairs of name and array."""
        return list(zip(self.names, self))


class Predictor:
    """Scores with fixed parameters. Threads may share one, and it keeps working after `fork`.

    The constructor takes Caffe2's pair of nets, as nets, NetDefs or their bytes. See also `load` and
    `from_net`.
    """

    def __init__(
        self, init_net: Net | Message | bytes, predict_net: Net | Message | bytes, precision: str = "float32"
    ) -> None:
        self._open(model_from_nets(init_net, predict_net), precision)

    @classmethod
    def from_net(
        cls,
        net: Net | Message,
        precision: str = "float32",
        *,
        features: DataSpec | None = None,
        inputs: Iterable[str] | None = None,
    ) -> Predictor:
        """Copy the net's parameters from the workspace, so that later training does not change scores.

        `inputs` names the input blobs of a net without an input record.
        """
        model = SavedModel.from_net(net, features=features, inputs=inputs)
        copies = {name: aligned_copy(array) for name, array in model.parameters.items()}
        return cls.from_model(replace(model, parameters=copies), precision)

    @classmethod
    def load(cls, folder: PathLike, precision: str = "float32", *, verify: bool = True) -> Predictor:
        """Open a saved model. `verify=False` skips reading the tensors to check them against their sum."""
        return cls.from_model(SavedModel.load(folder, verify), precision)

    @classmethod
    def from_model(cls, model: SavedModel, precision: str = "float32") -> Predictor:
        """Use a model as it is. Its parameters must not change afterwards."""
        predictor = cls.__new__(cls)
        predictor._open(model, precision)
        return predictor

    def _open(self, model: SavedModel, precision: str) -> None:
        self.model, self.precision = model, precision
        self.input_names = [leaf.name for leaf in model.input_leaves]
        self.output_names = [leaf.name for leaf in model.output_leaves]
        self.program = program_for(model, precision)
        position = {leaf.blob: i for i, leaf in enumerate(model.input_leaves)}
        order = [position[blob] for blob in self.program.inputs]
        self._from_list = picker(order)
        self._from_dict = picker([self.input_names[i] for i in order])
        self._scorers: dict[object, RequestScorer] = {}
        self._scorer = lru_cache(_PROGRAMS_KEPT)(partial(RequestScorer, model, precision))
        self._output_blobs = [leaf.blob for leaf in model.output_leaves]
        self._positions = {name: i for i, name in enumerate(self.output_names)}
        for i, leaf in enumerate(model.output_leaves):
            self._positions.update((alias, i) for alias in leaf.aliases if alias not in self._positions)

    def run(self, inputs: Batch) -> Outputs:
        """Score one array per name in `input_names`: a list in that order, or a dict by name."""
        if type(inputs) is list and len(inputs) == len(self.input_names):
            arrays = self._from_list(inputs)
        else:
            arrays = self._arranged(inputs)
        results = self.program.run(arrays)
        outputs = Outputs()
        outputs._positions = self._positions
        for blob in self._output_blobs:
            outputs.append(owned(results, blob))
        return outputs

    def predict(self, rows: Any) -> Outputs:
        """Score raw rows: a dict for one row, a list of dicts, a data frame or an Arrow table."""
        if not isinstance(rows, dict | list) and self._is_long_table(rows):
            outputs = Outputs(self._tables.scores(rows))
            outputs._positions = self._positions
            return outputs
        arrays = self.convert(rows)
        # Only for a model of raw columns is it certain that each row's outputs depend on that row alone.
        if len(arrays[0]) <= ROWS_AT_ONCE or self.model.features is None:
            return self.run(arrays)
        parts = list(map(self.run, in_batches(self.model.input_leaves, arrays, ROWS_AT_ONCE)))
        parts[0][:] = map(np.concatenate, list(zip(*parts)))
        return parts[0]

    def rank(
        self,
        context: Any,
        candidates: Any,
        k: int | None = None,
        *,
        by: str | None = None,
        column: int | None = None,
    ) -> Ranking:
        """The `k` best candidates for one request, whose own side of the net is computed only once.

        `context` is one raw row with the request's columns, and `candidates` are raw rows with the other
        columns. The candidates, or both, may instead be input arrays as `run` takes them, the context's with
        one row; lists of arrays are split by `feature_is_request_only`. The order is that of the output
        `by`, by default `score` or else the first, and of its `column` if it has several.
        """
        key = (tuple(context) if type(context) is dict else names_in(context), by)
        scorer = self._scorers.get(key)
        if scorer is None:
            if len(self._scorers) >= _SCORERS_KEPT:
                self._scorers = {}
            scorer = self._scorers[key] = self._scorer(context_columns(self.model, key[0]), by)
        return best(scorer.scores(context, candidates), k, column)

    @cached_property
    def convert(self) -> Converter:
        """The function that turns raw rows into the arrays that `run` takes."""
        return converter_for(self.model)

    def save(self, folder: PathLike, sample: Batch | None = None) -> None:
        """Write the model as a folder; see `SavedModel.save`."""
        self.model.save(folder, sample)

    def _is_long_table(self, rows: Any) -> bool:
        is_table = self.model.features is not None and not isinstance(rows, Mapping | tuple | str)
        return is_table and isinstance(rows, Sized) and len(rows) > ROWS_AT_ONCE

    @cached_property
    def _tables(self) -> TableScorer:
        from layermodel.serving.tables import TableScorer

        return TableScorer(self.model, cast("DataSpec", self.model.features), self.precision)

    def _arranged(self, inputs: Batch) -> tuple[Array, ...]:
        if type(inputs) is dict:
            try:
                return self._from_dict(inputs)
            except KeyError:
                pass
        return self._from_list(in_order(self.model.input_leaves, inputs))

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor.from_model, (self.model, self.precision)

    def __repr__(self) -> str:
        return f"Predictor({len(self.input_names)} inputs -> {', '.join(self.output_names)})"
