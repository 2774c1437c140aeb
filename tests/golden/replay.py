#!/usr/bin/env python3
"""Replay recorded cases against a layer-model package. README.md gives the format.

    python replay.py --package layermodel [-k SUBSTRING] [FILE_OR_DIR ...]

Needs only numpy and the package under test.
"""

import argparse
import copy
import importlib
import json
import logging
import random
import sys
import traceback
from pathlib import Path

import numpy as np

RTOL, ATOL = 1e-4, 1e-5

# The cases name Caffe2's modules. In layermodel these live elsewhere; the first matching prefix wins.
MOVED = {
    "layer_model_helper": "layermodel",
    "layer_model_instantiator": "layermodel.instantiator",
    "optimizer": "layermodel.optimizers",
    "regularizer": "layermodel.regularizers",
    "layers": "layermodel.layers",
    "modeling.parameter_sharing": "layermodel",
    "modeling": "layermodel.modifiers",
}


def module(package, name):
    """What `from package import name` gives, under layermodel's names if it is the package."""
    path = f"{package}.{name}"
    if package == "layermodel":
        path = next((new for old, new in MOVED.items() if f"{name}.".startswith(f"{old}.")), path)
    parent, _, last = path.rpartition(".")
    return getattr(parent and importlib.import_module(parent), last, None) or importlib.import_module(path)


def correct_caffe2_adam(net):
    """Caffe2's Adam counts its first step as the second (F34): give it the counter less one."""
    create, ops = module("caffe2.python", "core").CreateOperator, []
    for op in copy.deepcopy(list(net.Proto().op)):
        if op.type.endswith("Adam"):
            ops += [
                create("ConstantFill", [], "adam_one", shape=[1], value=1, dtype=10),
                create("Sub", [op.input[-1], "adam_one"], "adam_step"),
            ]
            op.input[-1] = "adam_step"
        ops.append(op)
    del net.Proto().op[:]
    net.Proto().op.extend(ops)


class Mismatch(Exception):
    """The package ran, but its answer differs from the recorded one."""


def tensor(spec):
    dtype, shape, flat = spec
    return np.array(flat, dtype=dtype).reshape(shape)


def describe(record):
    """[[field name, dtype, per-row shape], ...] of a record."""
    return [[name, t.base.name, list(t.shape)] for name, t in zip(record.field_names(), record.field_types())]


def compare(where, got, spec, slack=1.0):
    got, want = np.asarray(got), tensor(spec)
    if got.dtype != want.dtype or got.shape != want.shape:
        raise Mismatch(f"{where}: got {got.dtype}{list(got.shape)}, want {want.dtype}{list(want.shape)}")
    if want.dtype.kind == "f":
        ok = np.isclose(got, want, rtol=RTOL * slack, atol=ATOL * slack, equal_nan=True)
    else:
        ok = got == want
    if not np.all(ok):
        i = int(np.flatnonzero(~np.ravel(ok))[0])
        raise Mismatch(
            f"{where}: element {i} is {got.ravel()[i]}, want {want.ravel()[i]} "
            f"({np.size(ok) - np.count_nonzero(ok)} of {want.size} differ)"
        )


class Run:
    """One case's model, built and stepped through the package's public API."""

    def __init__(self, case, package):
        self.package = package
        self.schema = self.module("schema")
        self.workspace = self.module("workspace")
        self.workspace.ResetWorkspace()
        self.model = self.module("layer_model_helper").LayerModelHelper(
            "model", self.struct(case["features"]), self.struct(case.get("extra", {}))
        )
        self.inputs = self.model.input_feature_schema + self.model.trainer_extra_schema
        self.names = dict(self.inputs.get_children(), NoOptim=self.model.NoOptim)
        self.nets, self.created = {}, set()
        self.execute(case["build"])

    def module(self, name):
        return module(self.package, name)

    def struct(self, fields):
        return self.schema.Struct(*[(k, self.field(v)) for k, v in fields.items()])

    def field(self, spec):
        s = self.schema
        if "struct" in spec:
            return self.struct(spec["struct"])
        if "dtype" in spec:
            dtype = getattr(np, spec["dtype"])
            meta = s.Metadata(categorical_limit=spec["limit"]) if "limit" in spec else None
            return s.Scalar((dtype, tuple(spec["shape"])) if "shape" in spec else dtype, metadata=meta)
        if "map" in spec:
            out = s.Map(*[self.field(f) for f in spec["map"]])
        else:
            out = (s.ListWithEvicted if spec.get("evicted") else s.List)(self.field(spec["list"]))
        if "max_length" in spec:
            out.lengths.set_metadata(s.Metadata(categorical_limit=spec["max_length"]))
        return out

    def value(self, v):
        if isinstance(v, str) and v.startswith("@"):
            name, _, path = v[1:].partition(":")
            return self.names[name][path] if path else self.names[name]
        if isinstance(v, list):
            return [self.value(x) for x in v]
        if not isinstance(v, dict):
            return v
        if "$new" in v:
            home, _, name = v["$new"].rpartition(".")
            return self.invoke(getattr(self.module(home), name), v)
        if "$struct" in v:
            return self.schema.Struct(*self.value(v["$struct"]).items())
        if "$float" in v:
            return float(v["$float"])
        if "$tuple" in v:
            return tuple(self.value(v["$tuple"]))
        return {k: self.value(x) for k, x in v.items()}

    def invoke(self, function, spec):
        return function(*self.value(spec.get("args", [])), **self.value(spec.get("kwargs", {})))

    def execute(self, statements):
        for st in statements:
            if "with" in st:
                with self.value(st["with"]):
                    self.execute(st["do"])
            elif "set" in st:
                setattr(self.model, st["set"], self.value(st["value"]))
            elif st.get("raises"):
                method = getattr(self.model, st["call"])
                args, kwargs = self.value(st.get("args", [])), self.value(st.get("kwargs", {}))
                try:
                    method(*args, **kwargs)
                except (AssertionError, ValueError, TypeError):
                    continue
                raise Mismatch(f"{st['call']} accepted {st.get('args')} {st.get('kwargs', '')}")
            else:
                out = (
                    self.invoke(getattr(self.model, st["call"]), st)
                    if "call" in st
                    else self.value(st["value"])
                )
                if "let" in st:
                    self.names[st["let"]] = out
                if "type" in st and describe(out) != st["type"]:
                    raise Mismatch(f"type of {st['let']}: got {describe(out)}, want {st['type']}")

    def start(self, kinds):
        make = self.module("layer_model_instantiator")
        self.init_net, self.nets["train"] = make.generate_training_nets(self.model)
        if self.package == "caffe2.python":
            correct_caffe2_adam(self.nets["train"])
        if "eval" in kinds:
            self.nets["eval"] = make.generate_eval_net(self.model)
        if "predict" in kinds:
            self.nets["predict"] = make.generate_predict_net(self.model)
        self.workspace.RunNetOnce(self.init_net)

    def fetch(self, blob):
        return self.workspace.FetchBlob(str(blob))

    def step(self, step):
        blobs = dict(zip(self.inputs.field_names(), self.inputs.field_blobs()))
        for name, spec in step.get("feed", {}).items():
            self.workspace.FeedBlob(str(blobs[name]), tensor(spec))
        net = self.nets[step["net"]]
        if step["net"] not in self.created:
            self.workspace.CreateNet(net)
            self.created.add(step["net"])
        self.workspace.RunNet(net)

    def outputs(self, kind):
        record = self.nets[kind].output_record()
        return {n: self.fetch(b) for n, b in zip(record.field_names(), record.field_blobs())}

    def loss(self):
        return np.float32(sum(float(np.sum(self.fetch(b))) for b in self.model.loss.field_blobs()))


def replay(case, package, check_state=True, slack=1.0):
    """Return None if `package` reproduces `case` (a parsed JSON file); raise otherwise."""
    run = Run(case, package)
    if not case["steps"]:
        return
    run.start({s["net"] for s in case["steps"]})
    declared = {str(p) for p in run.model.get_parameter_blobs()}
    for name, shape in case.get("param_shapes", {}).items():
        if name not in declared:
            raise Mismatch(f"parameter {name} is not among {sorted(declared)}")
        if list(run.fetch(name).shape) != shape:
            raise Mismatch(f"parameter {name}: shape {run.fetch(name).shape}, want {shape}")
    for name, spec in case.get("init", {}).items():
        run.workspace.FeedBlob(name, tensor(spec))
    for i, step in enumerate(case["steps"]):
        where = f"step {i} ({step['net']})"
        run.step(step)
        if "outputs" in step:
            got = run.outputs(step["net"])
            if list(got) != list(step["outputs"]):
                raise Mismatch(f"{where}: output fields {list(got)}, want {list(step['outputs'])}")
            for name, spec in step["outputs"].items():
                compare(f"{where} output {name}", got[name], spec, slack)
        if "loss" in step:
            compare(f"{where} loss", run.loss(), ["float32", [], [step["loss"]]], slack)
        for section in ("params", "state") if check_state else ("params",):
            for name, spec in step.get(section, {}).items():
                compare(f"{where} {section} {name}", run.fetch(name), spec, slack)


def spoiled(case, rng):
    """Copies of `case`, each with one expected number of one section moved by about 0.1 %."""
    for section in ("outputs", "loss", "params", "state"):
        bad = copy.deepcopy(case)
        if section == "loss":
            slots = [(s, "loss") for s in bad["steps"] if "loss" in s]
        else:
            slots = [
                (flat, i)
                for s in bad["steps"]
                for _, _, flat in s.get(section, {}).values()
                for i, x in enumerate(flat)
                if x != "nan"
            ]
        if slots:
            holder, key = rng.choice(slots)
            x = holder[key]
            holder[key] = (
                (not x) if isinstance(x, bool) else x + 1 if isinstance(x, int) else x + 1e-3 * abs(x) + 1e-4
            )
            yield section, bad


def case_files(paths):
    return [f for p in map(Path, paths) for f in (sorted(p.rglob("*.json")) if p.is_dir() else [p])]


def main():
    ap = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    ap.add_argument("paths", nargs="*", default=[Path(__file__).parent])
    ap.add_argument("--package", default="layermodel", help="layermodel or caffe2.python")
    ap.add_argument("-k", default="", help="only cases whose name contains this")
    ap.add_argument("-v", action="store_true", help="print tracebacks")
    ap.add_argument("--no-state", action="store_true", help="skip optimizer-state blobs")
    ap.add_argument(
        "--self-test",
        action="store_true",
        help="also require that each case fails once an expected number is changed",
    )
    args = ap.parse_args()
    logging.disable(logging.WARNING)
    files = [f for f in case_files(args.paths) if args.k in f.stem]
    rng, failed, caught = random.Random(0), 0, 0
    for path in files:
        case = json.loads(path.read_text())
        try:
            replay(case, args.package, not args.no_state)
            for section, bad in spoiled(case, rng) if args.self_test else ():
                try:
                    replay(bad, args.package)
                except Mismatch:
                    caught += 1
                else:
                    raise Mismatch(f"a changed number in '{section}' went unnoticed")
        except Exception as e:
            failed += 1
            print(f"FAIL {path.stem}: {type(e).__name__}: {str(e)[:300]}")
            if args.v:
                traceback.print_exc()
    print(
        f"{len(files) - failed} of {len(files)} cases passed"
        + (f"; {caught} changed numbers caught" if args.self_test else "")
    )
    return 1 if failed or not files else 0


if __name__ == "__main__":
    sys.exit(main())
