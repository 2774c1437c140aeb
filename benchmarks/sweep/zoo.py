"""Each zoo model's training step in the workspace, and `Predictor.run`, on rows that are already encoded."""

import copy
import io
import itertools
import warnings
from functools import cache, partial

import numpy as np
import onnxruntime
import torch

from benchmarks.sweep import data, nets
from benchmarks.sweep.contest import cycling
from benchmarks.sweep.torch_losses import Padded
from benchmarks.sweep.torch_net import Batch, Layout, Net
from layermodel import instantiator, workspace, zoo
from layermodel.data import prepare, without_preprocessing

ROWS = 3 * 16_384
SIZES = [(32, 10, (77, 24)), (500, 24, (300, 77)), (16_384, 10, (77, 24))]  # batch, dim, hidden
LARGEST_IN_BATCH = 2000  # that loss is quadratic in the batch
LOSSES = {"two_tower": "in_batch", "listwise": "softmax"}
# A softmax ignores what is added to all of its scores.
INERT = {"din": ["target_attention/b_1"], "sasrec": ["b_key"], "listwise": ["/b_2"]}


def cases():
    for job, name, (batch, dim, hidden) in itertools.product((train, predict), zoo.MODELS, SIZES):
        size = min(batch, LARGEST_IN_BATCH) if (job, name) == (train, "two_tower") else batch
        yield (
            f"{job.__name__}/{name}/b{size}-w{dim}",
            partial(job, name, options_for(name, dim, hidden), size),
        )


def options_for(name, dim, hidden):
    own = {
        "fm": {},
        "dlrm": {"top": hidden},
        "two_tower": {"item": ["item"]},
        "default": {"hidden": hidden, "members": 4},
    }
    return {"dim": dim} | own.get(name, {"hidden": hidden})


@cache
def _prepared(labels, grouped):
    unused = {"click", "like", "query"} - {*labels, *["query"] * grouped}
    groups = {"group": "query", "whole_groups": True} if grouped else {}
    return prepare(
        data.click_log(ROWS),
        label=list(labels),
        drop=list(unused),
        features=data.FEATURES,
        valid_share=0,
        **groups,
    )


class Model:
    """A zoo model, initialised in the workspace, with its rows."""

    def __init__(self, name, options):
        labels = ("click", "like") if name == "mmoe" else ("click",)
        self.name, self.options, self.rows = name, options, _prepared(labels, name == "listwise")
        tasks = [zoo.Task(label, LOSSES.get(name, "binary")) for label in labels]
        self.model, self.encoded = zoo.build(
            name, self.rows.features, self.rows.train.counts, ROWS, tasks, options
        )
        self.train_net = without_preprocessing(nets.initialised(self.model), self.encoded)

    def batches(self, size):
        return list(itertools.islice(self.rows.train.batches(size, seed=0), data.batch_count(size)))

    def leaves(self, batch):
        return [batch.features[name] for name in self.encoded.field_names()]

    def in_torch(self):
        """The same model with the workspace's present weights."""
        features, blobs = self.rows.features, workspace.blobs
        unknown = np.zeros(features.rows, np.int64)
        for rows in features.spec.row_ranges.values():
            unknown[rows.start : rows.stop] = rows.start
        absent = np.zeros((len(data.NUMBERS), 0), np.float32)
        code = [blobs.get(f"features/piecewise/{part}", absent) for part in ("starts", "slopes", "centres")]
        arrays = (
            unknown,
            blobs["id_dropout"],
            blobs["embedding_decay"],
            blobs.get("item_shares", absent),
            *code,
        )
        layout = Layout(*map(torch.from_numpy, arrays), features.id_names.index("item"))
        return Net(self.name, self.options, layout, blobs)

    def torch_batch(self, batch):
        numbers, number_ids, ids, *history = self.leaves(batch)
        result = Batch(
            torch.tensor(numbers),
            torch.tensor(np.hstack([ids, number_ids])).long(),
            torch.tensor(batch.labels),
            history,
        )
        result.groups = Padded(batch.labels, batch.group) if self.name == "listwise" else None
        return result


def train(name, options, size):
    model = Model(name, options)
    batches, peer, targets = (
        model.batches(size),
        model.in_torch(),
        model.model.trainer_extra_schema.targets.field_names(),
    )
    arrays = [[*model.leaves(batch), *(getattr(batch, field) for field in targets)] for batch in batches]
    training = nets.Training(model.train_net, arrays, INERT.get(name, ()))
    return training.contest({"torch": cycling(peer.step, list(map(model.torch_batch, batches)))})


def predict(name, options, size):
    model, random = Model(name, options), np.random.default_rng(0)
    for blob in model.model.params:  # weights that start at zero would hide a peer's mistake
        if not str(blob).startswith("features/") and not (weight := workspace.FetchBlob(blob)).any():
            workspace.FeedBlob(blob, random.standard_normal(weight.shape, np.float32) / 20)
    batches, peer = model.batches(size), model.in_torch()
    theirs = list(map(model.torch_batch, batches))
    peers = {
        "torch": cycling(torch.no_grad()(peer.scores), theirs),
        "onnxruntime": _in_onnxruntime(
            model.in_torch(), theirs[0], theirs if name != "listwise" else theirs[:1]
        ),
    }
    net = without_preprocessing(instantiator.generate_predict_net(model.model), model.encoded)
    return nets.prediction(net, list(map(model.leaves, batches)), peers)


def _in_onnxruntime(net, example, batches):
    """The PyTorch model, exported for batches of one size. Padded histories beat ONNX's Loop."""
    fields = ["numbers", "ids", "padded_history", "used", "unseen", "share"]

    class Scorer(torch.nn.Module):
        def forward(self, *tensors):
            batch = copy.copy(example)
            vars(batch).update(zip(fields, tensors))
            return net.scores(batch)

    net.padded, file = True, io.BytesIO()
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        net.scores(example)
        net.weights = {name: weight.detach() for name, weight in net.weights.items()}
        torch.onnx.export(
            Scorer(), tuple(getattr(example, x) for x in fields), file, input_names=fields, dynamo=False
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    feeds = [{x.name: getattr(batch, x.name).numpy() for x in session.get_inputs()} for batch in batches]
    return cycling(lambda feed: session.run(None, feed)[0], feeds)
