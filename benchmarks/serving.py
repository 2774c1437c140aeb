"""Serving figures beyond those of `peers predict`. Each command prints lines of JSON.

python -m benchmarks.serving rank [WORKLOAD...]    rank against run on the expanded rows, 256 candidates
python -m benchmarks.serving rank-rows [MODEL...]  rank against predict, for zoo models on raw rows
python -m benchmarks.serving row [MODEL...]        predict on one raw row of 39 columns
python -m benchmarks.serving open [--onnx]         opening a 2 GB model in a new process, and exporting it
python -m benchmarks.serving quantize DIR --label Y   size and AUC of quantised tables; DIR has the splits
"""

import argparse
import itertools
import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.peers import layer_model
from benchmarks.workloads import CROSS_LAYERS, CROSS_RANK, WORKLOADS, make_batches, seconds_per_call
from layermodel import Predictor, Ranker, core, instantiator, schema, workspace
from layermodel.serving import SavedModel, quantize
from layermodel.serving.quantization import KINDS
from layermodel.training.scoring import evaluate

CANDIDATES, TOP = 256, 10
TURNS = 5
OPEN_IN_A_NEW_PROCESS = """
import sys, time
import numpy as np
from layermodel import Predictor
start = time.perf_counter()
predictor = Predictor.load(sys.argv[1], verify=sys.argv[2] == "True")
opened = time.perf_counter()
predictor.run([np.int32([2]), np.int64([0, 1])])
print(opened - start, time.perf_counter() - opened)
"""


def report(**figures):
    print(json.dumps({k: round(v, 6) if isinstance(v, float) else v for k, v in figures.items()}), flush=True)


def rank(args):
    """The user's side is the first half of the id features; the dense ones are tried on either side.

    Only arithmetic can be shared. The expanded rows find the user's table rows in the cache, so both ways
    read the same bytes from memory.
    """
    for name in args.names or ["small", "multihot", "deepfm", "dcn", "dlrm"]:
        w = WORKLOADS[name]
        workspace.ResetWorkspace()
        model = layer_model(w, "layermodel")
        workspace.RunNetOnce(instantiator.generate_training_nets(model)[0])
        predictor = Predictor.from_model(SavedModel.from_net(instantiator.generate_predict_net(model)))
        tables = len(w.rows) // 2
        for dense in ("candidates", "user") if w.dense else (None,):
            user = {f"ids{t}" for t in range(tables)} | ({"dense"} if dense == "user" else set())
            requests, expanded = [], []
            for one, many in zip(make_batches(w, 64, 1, seed=1), make_batches(w, 64, CANDIDATES)):
                context = {k: v for k, v in by_name(predictor, one).items() if k.partition(":")[0] in user}
                candidates = {k: v for k, v in by_name(predictor, many).items() if k not in context}
                rows = candidates | {k: np.concatenate([v] * CANDIDATES) for k, v in context.items()}
                requests.append((context, candidates))
                expanded.append([rows[k] for k in predictor.input_names])
            report(
                workload=name,
                dense_with=dense,
                **against_rank(predictor, predictor.run, expanded, requests, args.seconds),
                arithmetic_limit=round(
                    multiply_adds(w, 0, False) / multiply_adds(w, tables, dense == "user"), 2
                ),
            )


def rank_rows(args):
    """The user's side is half of the numbers and half of the categories, and the history if there is one."""
    log, random = click_log(16 * CANDIDATES, 0), np.random.default_rng(0)
    labels = [int((r["n0"] or 0) > 1) for r in log]
    items = [r["c23"] for r in log if r["c23"]]
    with_history = [r | {"history": random.choice(items, random.integers(41)).tolist()} for r in log]
    user = {"history", *(f"n{i}" for i in range(6)), *(f"c{i}" for i in range(13))}
    history = {"features": {"history": {"kind": "sequence", "table": "c23"}}}
    for name in args.names or ["default", "deepfm", "dlrm", "dcn", "final_mlp", "din", "sasrec"]:
        rows, settings = (with_history, history) if name in ("din", "sasrec") else (log, {})
        predictor = Ranker(name, epochs=1, **settings).fit(rows, labels).predictor_
        requests = [
            (
                {k: v for k, v in batch[0].items() if k in user},
                [{k: r[k] for k in r if k not in user} for r in batch],
            )
            for batch in itertools.batched(rows, CANDIDATES)
        ]
        expanded = [[context | r for r in candidates] for context, candidates in requests]
        report(model=name, **against_rank(predictor, predictor.predict, expanded, requests, args.seconds))


def against_rank(predictor, score, expanded, requests, seconds):
    """Checks that both give the same scores, then times them in turns, so that both meet the same noise."""
    ranked = predictor.rank(*requests[0])
    np.testing.assert_allclose(ranked.scores, score(expanded[0])["score"].ravel()[ranked.indices], 0, 1e-5)
    contestants = (score, expanded), (lambda request: predictor.rank(*request, TOP), requests)
    turns = [[seconds_per_call(*each, seconds / TURNS) for each in contestants] for _ in range(TURNS)]
    whole, shared = (np.median(turns, 0) * 1e6).tolist()
    return {"expanded_us": round(whole, 1), "rank_us": round(shared, 1), "speedup": round(whole / shared, 2)}


def multiply_adds(w, user_tables, dense_is_user):
    """Per candidate, in dense products, if all that is linear in the user's side is done once."""

    def chain(*widths):
        return sum(a * b for a, b in itertools.pairwise(widths))

    bottom, total = chain(w.dense, *w.bottom), chain(w.top_inputs, *w.top, 1)
    shared = dense_is_user * (w.dense, *w.bottom)[-1]  # the top layer's inputs that are the user's alone
    once = bottom * dense_is_user
    if w.interaction == "dot":
        pairs = math.comb(user_tables + dense_is_user, 2)
        total += math.comb(len(w.rows) + 1, 2) * w.dim
        once += pairs * w.dim + (shared + pairs) * w.top[0]
    elif w.interaction == "cross":
        # After the first cross layer, the user's columns differ between candidates, but only through the
        # earlier layers' thin products. Matrices made once per request take those to each later layer.
        shared += user_tables * w.dim
        widths = [*[CROSS_RANK] * CROSS_LAYERS, w.top[0]]
        folded = sum(earlier * CROSS_RANK * width for earlier, width in enumerate(widths)) * bool(shared)
        total += 2 * CROSS_LAYERS * CROSS_RANK * (w.top_inputs - shared / 2) + folded
        once += shared * sum(widths)
        total += folded * shared / CANDIDATES
    else:
        once += (shared + user_tables * w.dim) * w.top[0]
    return bottom + total - once + once / CANDIDATES


def by_name(predictor, batch):
    arrays = [array for pair in zip(batch.lengths, batch.ids) for array in pair] + [batch.dense]
    return dict(zip(predictor.input_names, arrays))


def click_log(count, seed):
    """13 counts and 26 hashed categories with gaps, like Criteo's logs."""
    random = np.random.default_rng(seed)
    columns = {f"n{i}": np.floor(random.lognormal(i % 5, 1.5, count)).tolist() for i in range(13)}
    for i in range(26):
        values = (10.0 ** (1 + i % 5)) ** random.random(count)
        columns[f"c{i}"] = [f"{int(x) * 2654435761 % 2**32:08x}" for x in values]
    rows = [dict(zip(columns, row)) for row in zip(*columns.values())]
    return [{k: None if random.random() < 0.1 else v for k, v in row.items()} for row in rows]


def row(args):
    rows = click_log(10_000, 0)
    labels = [int((r["n0"] or 0) > 1) for r in rows]
    for name in args.names or ["default", "dcn", "dlrm"]:
        with tempfile.TemporaryDirectory() as folder:
            Ranker(name, epochs=1).fit(rows, labels).predictor_.save(folder)
            predictor = Predictor.load(folder)
            requests = [[r] for r in click_log(256, 1)]
            seconds = seconds_per_call(predictor.predict, requests, args.seconds)
            converting = seconds_per_call(predictor.convert, requests, args.seconds / 4)
        report(
            model=name, predict_us=round(seconds * 1e6, 1), of_which_converting_us=round(converting * 1e6, 1)
        )


def open_large(args):
    table = np.random.default_rng(0).random((int(args.gigabytes * 2**30) // 256, 64), np.float32)
    net = core.Net("large")
    ids = schema.Scalar(np.int64, metadata=schema.Metadata(categorical_limit=len(table)))
    record = net.set_input_record(schema.Struct(("ids", schema.List(ids))))
    net.AddExternalOutput(net.SparseLengthsSum(["table", record.ids.items(), record.ids.lengths()], "sum"))
    with tempfile.TemporaryDirectory() as folder:
        start, path = time.perf_counter(), Path(folder, "model")
        SavedModel.from_net(net, {"table": table}).save(path)
        report(bytes=table.nbytes, save_s=time.perf_counter() - start)
        for verify in (True, False):
            printed = subprocess.check_output(
                [sys.executable, "-c", OPEN_IN_A_NEW_PROCESS, path, str(verify)]
            )
            opening, first_run = map(float, printed.split())
            report(verify=verify, page_cache="warm", open_s=opening, first_run_s=first_run)
        if args.onnx:
            from layermodel.interop.onnx import export

            start, done = time.perf_counter(), export(path, Path(folder, "model.onnx"))
            sizes = {file.name: file.stat().st_size for file in done.files}
            report(files=sizes, export_s=time.perf_counter() - start, difference=done.largest_difference)


def quantized(args):
    train, valid, test = (next(args.folder.glob(f"{part}.*")) for part in ("train", "valid", "test"))
    ranker = Ranker(**{"label": args.label, **json.loads(args.settings)}).fit(train, eval_set=valid)
    rows = valid if args.on_valid else test
    auc = float(evaluate(ranker.predictor_, rows)["auc"])
    for kind in KINDS:
        result = quantize(ranker.predictor_.model, kind)
        after = float(evaluate(Predictor.from_model(result.model), rows)["auc"])
        widths = sorted({ranker.predictor_.model.parameters[name].shape[1] for name in result.tables})
        smaller = round(result.bytes_before / result.bytes_after, 2)
        report(
            data=args.folder.name,
            kind=kind,
            widths=widths,
            times_smaller=smaller,
            auc=auc,
            auc_lost=auc - after,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    functions = {"rank": rank, "rank-rows": rank_rows, "row": row, "open": open_large, "quantize": quantized}
    for name, function in functions.items():
        command = commands.add_parser(name)
        command.set_defaults(function=function)
        if name in ("rank", "rank-rows", "row"):
            command.add_argument("names", nargs="*")
            command.add_argument("--seconds", type=float, default=2.0)
    commands.choices["open"].add_argument("--gigabytes", type=float, default=2.0)
    commands.choices["open"].add_argument("--onnx", action="store_true")
    commands.choices["quantize"].add_argument("folder", type=Path)
    commands.choices["quantize"].add_argument("--label", required=True)
    commands.choices["quantize"].add_argument(
        "--settings", default="{}", help="more Ranker settings, as JSON"
    )
    commands.choices["quantize"].add_argument(
        "--on-valid", action="store_true", help="measure on valid, not test"
    )
    args = parser.parse_args()
    args.function(args)


if __name__ == "__main__":
    main()
