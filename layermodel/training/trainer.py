"""`Trainer`: fits, evaluates and saves any `LayerModelHelper`."""

from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from numbers import Integral
from typing import Any

from layermodel import core, instantiator
from layermodel.core import Net
from layermodel.data import Dataset, DataSpec, without_preprocessing
from layermodel.errors import ArgumentError, DataError, ModelError, did_you_mean
from layermodel.graph import Array
from layermodel.model import LayerModelHelper, NoOptim
from layermodel.schema import Struct
from layermodel.serving import Predictor, SavedModel
from layermodel.serving.storage import PathLike
from layermodel.training import checkpoint as checkpoints
from layermodel.training.bound_net import BoundNet
from layermodel.training.evaluation import BATCH_SIZE, Evaluation, MetricsFunction, group_blob
from layermodel.training.job import current_job
from layermodel.training.loop import LOSS, monitored
from layermodel.training.measures import Metrics
from layermodel.training.progress import Callback, Progress
from layermodel.training.rows import ArrayRows, EncodedRows, Rows, leaf_arrays
from layermodel.training.warm_start import RowPairs, WarmStart

DEVICES = ("cpu", "cuda")


class Trainer:
    """Holds a model's parameters in `parameters`, apart from the workspace, and trains them.

    Data is a dict or data frame of arrays by field name, or a record of arrays. A field that is a list takes
    `ids:lengths` and `ids:values`, or one Python list per row as `ids`. For a model made by
    `Features.new_model`, give its `encoded` record and its `features`; the data is then a `Dataset`.

    `metrics` is a function from the eval net's outputs, metric fields and trainer extras, by field name and
    over all rows, to further metrics. `freeze` lists parameters, layers or glob patterns to leave untrained.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        *,
        seed: int = 0,
        device: str = "cpu",
        precision: str = "float32",
        metrics: MetricsFunction | None = None,
        freeze: Iterable[str] = (),
        encoded: Struct | None = None,
        features: DataSpec | None = None,
    ) -> None:
        if not isinstance(model, LayerModelHelper):
            raise ArgumentError(f"A Trainer takes a LayerModelHelper, not {model!r}.")
        if not model.has_loss():
            raise ModelError(f"Model {model.name!r} has no loss to train on. Set model.loss.")
        if device not in DEVICES:
            raise ModelError(f"The device {device!r} is unknown. Use one of: {', '.join(DEVICES)}.")
        self.model, self.device, self.precision, self.features = model, device, precision, features
        self.seed, self._encoded = whole_number("seed", seed, 0), encoded
        init_net, net = _training_nets(model, [freeze] if isinstance(freeze, str) else list(freeze))
        net.Sum([net.SumElements(loss, f"{LOSS}_{i}") for i, loss in enumerate(net.losses())], LOSS)
        self._train_net = self._prepared(net)
        del self._train_net.Proto().external_output[:]  # only the loss is read, so the rest need not be made
        self._evaluation = Evaluation(model, self._prepared(instantiator.generate_eval_net(model)), metrics)
        self._predict_net = instantiator.generate_predict_net(model)
        init_net.Proto().device_option.random_seed = self.seed % (1 << 32)
        self._step: BoundNet | None = None  # while `fit` runs
        self._job = current_job(device)
        self._parameters = self._job.initial(model, init_net, [self._train_net, self._evaluation.net])
        written = {name for op in self._train_net.Proto().op for name in op.output}
        self._trained = [
            name for name in self.parameters if name in written or name == instantiator.RANDOM_STEP
        ]

    @property
    def parameters(self) -> dict[str, Array]:
        """Every blob that the init net made, by name: weights, optimizer state and constants.

        On several processes, a table and its optimizer's state have only this process's rows.
        """
        if self._step:
            self._step.sync()
        return self._parameters

    @property
    def learned(self) -> list[str]:
        """The parameters that training would change if nothing were frozen."""
        return [
            str(param)
            for param, optimizer in self.model.param_to_optim.items()
            if str(param) in self.parameters and (optimizer is not NoOptim or str(param) in self._trained)
        ]

    def fit(
        self,
        train: Any,
        valid: Any = None,
        *,
        epochs: int = 10,
        batch_size: int = 256,
        monitor: str | None = None,
        patience: int | None = None,
        check_every: int | None = None,
        averaging: float = 0.0,
        callbacks: Sequence[Callback] = (),
        checkpoint: PathLike | None = None,
        checkpoint_seconds: float = 60,
        resume: bool = False,
    ) -> Progress:
        """Train on shuffled batches, and keep the weights that did best on `valid`.

        A check runs every `check_every` steps, by default twice an epoch. Training stops once `monitor`, by
        default the first metric, has not improved for `patience` checks: by default the most of 4 checks,
        a quarter of those so far and 256 steps. With `averaging`, checks judge a moving average of the
        weights that keeps that share of itself at each check.

        The folder `checkpoint` is written every `checkpoint_seconds`, at the end and on Ctrl-C. `resume`
        continues from it, if it exists.
        """
        rows, valid_rows = self._rows(train), None if valid is None else self._rows(valid)
        if not len(rows):
            raise DataError("There are no rows to train on.")
        batch_size = whole_number("batch_size", batch_size, 1)
        every = -(-len(rows) // (2 * batch_size)) if check_every is None else check_every
        every = whole_number("check_every", every, 1)
        if not 0 <= averaging < 1:
            raise ModelError(f"averaging is {averaging}. Use 0 or more, and less than 1.")
        if resume and checkpoint is None:
            raise ModelError("There is nothing to resume from. Give the folder as checkpoint.")
        validate = None
        if valid_rows is not None:
            bound = self._bound(self._evaluation.net, self._evaluation.keep, valid_rows)
            validate = partial(self._evaluation.run, bound, valid_rows, batch_size=BATCH_SIZE)
            if monitor is not None or not len(valid_rows):  # a mistake shows before any training
                monitored(monitor, validate(self.parameters))
        course: dict[str, Any] = {"seed": self.seed, "batch_size": batch_size, "check_every": every}
        if checkpoint is not None:
            checkpoints.FORMAT.check_destination(checkpoint)
            course |= {"averaging": float(averaging), "monitor": monitor, "training rows": rows.fingerprint()}
            course["layers"] = " ".join(layer.get_type() for layer in self.model.layers)
            course["validation rows"] = None if valid_rows is None else valid_rows.fingerprint()
        progress = Progress(whole_number("epochs", epochs, 1), len(rows), monitor)
        now = self._job.checkpoint(course, progress, self.parameters)
        if resume and checkpoint is not None and checkpoints.FORMAT.exists(checkpoint):
            # Constants follow the present settings, as the optimizers' rates do.
            constants = {
                name: now.state[name].copy() for name in map(str, self.model.global_constants.values())
            }
            now.resume(checkpoint)
            now.state.update(constants)
        self._step = self._bound(self._train_net, [LOSS], rows)
        loop = self._job.loop(
            step=self._step,
            rows=rows,
            validate=validate,
            now=now,
            trained=self._trained,
            weights=[name for name in self._trained if self._evaluation.net.UsesBlob(name)],
            seed=self.seed,
            batch_size=batch_size,
            check_every=every,
            patience=None if patience is None else whole_number("patience", patience, 1),
            averaging=averaging,
            callbacks=callbacks,
            folder=checkpoint,
            checkpoint_seconds=checkpoint_seconds,
        )
        try:
            return loop.run()
        finally:
            self._step = None

    def evaluate(self, data: Any, batch_size: int = BATCH_SIZE) -> Metrics:
        """The loss, the metrics that suit the model's loss layers, and those of `metrics`."""
        rows = self._rows(data)
        bound = self._bound(self._evaluation.net, self._evaluation.keep, rows)
        return self._evaluation.run(bound, rows, self.parameters, whole_number("batch_size", batch_size, 1))

    def warm_start(self, old: Mapping[str, Array], rows: Mapping[str, RowPairs] | None = None) -> WarmStart:
        """Take over an earlier model's parameters by name, and any optimizer state that `old` holds.

        `rows` maps a table's name to two arrays: rows of the old table, and the new rows that they become.
        """
        return self._job.warm_start(self.parameters, self.learned, old, rows or {})

    def saved_model(self, metadata: Mapping[str, Any] | None = None) -> SavedModel:
        """The predict net with the present parameters. They are shared, so further training changes it."""
        parameters = self._job.whole(self.parameters, self._predict_net)
        return SavedModel.from_net(self._predict_net, parameters, self.features, metadata)

    def predictor(self) -> Predictor:
        """A `Predictor` with a copy of the present parameters."""
        copies = {name: array.copy() for name, array in self.saved_model().parameters.items()}
        return Predictor.from_model(
            SavedModel.from_net(self._predict_net, copies, self.features), self.precision
        )

    def save(self, folder: PathLike) -> None:
        """Write the model for `Predictor.load`."""
        self._job.once(partial(self.saved_model().save, folder))

    def _prepared(self, net: Net) -> Net:
        net = net if self._encoded is None else without_preprocessing(net, self._encoded)
        net.Proto().device_option.random_seed = self.seed % (1 << 32)
        if self.device == "cuda":
            net.Proto().device_option.device_type = core.CUDA
        return net

    def _bound(self, net: Net, keep: list[str], rows: Rows, /) -> BoundNet:
        state: MutableMapping[str, Array] = self.parameters
        return self._job.bind(net, keep, rows, state, state.keys() - self._trained, self.precision)

    def _rows(self, data: Any) -> Rows:
        record = self._train_net.input_record()
        if isinstance(data, Dataset) != (self._encoded is not None):
            raise ArgumentError(
                "A Dataset and the Trainer's argument `encoded` go together. Give both or neither."
            )
        if self._encoded is not None:
            return EncodedRows(data, self._encoded, self.model.trainer_extra_schema.get("targets", Struct()))
        return ArrayRows(record, leaf_arrays(record, data), group_blob(self.model))


def whole_number(name: str, value: Any, least: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ModelError(f"{name} is {value!r}. Use a whole number of {least} or more.")
    return int(value)


def _training_nets(model: LayerModelHelper, freeze: Sequence[str]) -> tuple[Net, Net]:
    frozen = []
    for pattern in freeze:
        matches = [
            p for p in model.params if fnmatchcase(str(p), pattern) or str(p).startswith(f"{pattern}/")
        ]
        if not matches:
            layers = [layer.name for layer in model.layers if layer.params]
            advice = did_you_mean(pattern, layers) or f" The layers with parameters are: {', '.join(layers)}."
            raise ModelError(f"freeze names {pattern!r}, which matches no parameter.{advice}")
        frozen += matches
    optimizers, regularizers = model.param_to_optim, model.param_to_reg
    model.param_to_optim = optimizers | dict.fromkeys(frozen, NoOptim)
    model.param_to_reg = regularizers | dict.fromkeys(frozen)
    try:
        return instantiator.generate_training_nets(model)
    finally:
        model.param_to_optim, model.param_to_reg = optimizers, regularizers
