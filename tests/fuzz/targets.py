"""One function for each parser: it makes a file from a fuzzer's bytes, opens it and uses what it holds.

Each may return or raise one of layermodel's errors. Checksums are made to fit, so that edits get past them.
"""

import json
import shutil
import struct
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from layermodel import Predictor, Ranker, interop
from layermodel.core import BlobProto, MetaNetDef, NetDef
from layermodel.data import open_source
from layermodel.errors import LayerModelError
from layermodel.interop.caffe2 import minidb as database
from layermodel.interop.importing.limits import inside
from layermodel.interop.tensorflow import variables
from layermodel.interop.tensorflow.checksums import masked_crc32c
from layermodel.ops import OPERATORS
from layermodel.serving import storage
from tests.fuzz.edits import Choices, edit_json, edit_message, edited_bytes

FIXTURES = Path(__file__).parents[1] / "fixtures"
CAFFE2 = [FIXTURES / "caffe2" / name for name in ("dlrm", "wide_deep")]
SAVED = [FIXTURES / "saved_models/format_1" / name for name in ("default", "hand_built_int4", "sasrec_int8")]
TENSORFLOW = sorted(path.parents[1] for path in FIXTURES.glob("tensorflow*/*/*/variables/variables.index"))
ARGUMENTS = sorted({name for operator in OPERATORS.values() for name in operator.argument_names or ()})
WORDS = [*sorted(OPERATORS), *ARGUMENTS, "random_step", "losses"]
LIBSVM = [b"1 qid:1 1:0.5 3:2e3 # one\n0 qid:1 2:-1\n\n2 qid:7 1:1\n", b"-1 7:1 90000:1\n+1 3:1 7:1 12:1\n"]


def nets(data, folder):
    choices = Choices(data)
    source = choices.pick(CAFFE2)
    pair = [NetDef.FromString((source / name).read_bytes()) for name in ("init_net.pb", "predict_net.pb")]
    edit_message(choices.pick([*pair, pair[1]]), choices, WORDS)
    Predictor(*(net.SerializePartialToString() for net in pair)).run(_recorded_inputs(source))


def minidb(data, folder):
    choices = Choices(data)
    source = choices.pick(CAFFE2)
    entries = list(database._entries(source / "model.minidb"))
    part = choices.pick(["nets", "tensor", "tensor", "bytes"])
    if part == "nets":
        key, blob = entries[0]
        meta = MetaNetDef.FromString(blob.content or blob.tensor.string_data[0])
        edit_message(meta, choices, WORDS)
        entries[0] = key, BlobProto(content=meta.SerializePartialToString())
    elif part == "tensor":
        edit_message(choices.pick(entries)[1], choices)
    pairs = [(key, blob.SerializePartialToString()) for key, blob in entries]
    whole = b"".join(struct.pack("<ii", len(key), len(value)) + key + value for key, value in pairs)
    (folder / "model.minidb").write_bytes(edited_bytes(whole, choices))
    interop.caffe2.load(folder / "model.minidb").run(_recorded_inputs(source))


def libsvm(data, folder):
    choices = Choices(data)
    text, part = choices.pick(LIBSVM), choices.pick(["rows", "rows", "rows", "queries"])
    if part == "queries":
        (folder / "rows.svm.query").write_bytes(edited_bytes(b"1\n1\n", choices))
    pieces = [
        b" ",
        b":",
        b"\n",
        b"\r",
        b"#",
        b"-",
        b".",
        b"e",
        b"0",
        b"9" * 9,
        b"qid:",
        b"nan",
        b"1e999",
        b"\0",
    ]
    pieces += [text.encode() for text in "\u00a0\u2028\ufeff\u0663\x1c\x85"]
    while choices.pick([False, True, True, True]):
        at = choices.pick(range(len(text) + 1))
        text = text[:at] + choices.pick(pieces) + text[at + choices.pick([0, 0, 1, 3, 200]) :]
    (folder / "rows.svm").write_bytes(edited_bytes(text, choices))
    for chunk in open_source(folder / "rows.svm").chunks():
        for name in chunk.table.column_names:
            chunk.text(name)


def manifest(data, folder):
    choices = Choices(data)
    source = _copied(choices.pick(SAVED), folder)
    stored = json.loads((folder / storage.MANIFEST).read_text())
    contents = stored["contents"]
    edit_json(choices.pick([stored, contents["inputs"], contents["features"] or contents, contents]), choices)
    seal(folder, stored)
    with suppress(LayerModelError):
        storage.FolderFormat("model", 1).check_destination(folder)
    _score(folder, source)


def tensors(data, folder):
    choices = Choices(data)
    source = _copied(choices.pick(SAVED), folder)
    whole = (folder / storage.TENSORS).read_bytes()
    start = 8 + int.from_bytes(whole[:8], "little")
    header, body = json.loads(whole[8:start]), whole[start:]
    part = choices.pick(["header", "types", "types", "values"])
    if part == "header":
        edit_json(header, choices)
    while choices and part == "types":  # another type or shape of the same size, which safetensors accepts
        entry = header[choices.pick(sorted(header))]
        entry["dtype"] = choices.pick([entry["dtype"]] * 4 + ["F16", "F32", "F64", "I8", "U8", "I32", "I64"])
        count = (entry["data_offsets"][1] - entry["data_offsets"][0]) * 8 // int(entry["dtype"][1:])
        entry["shape"] = choices.pick(
            [entry["shape"], entry["shape"][::-1], [count], [count, 1], [1, count], []]
        )
    text = json.dumps(header).encode()
    body = edited_bytes(body, choices).ljust(len(body), b"\0")[: len(body)]
    (folder / storage.TENSORS).write_bytes(len(text).to_bytes(8, "little") + text + body)
    _reseal(folder, storage.TENSORS)
    _score(folder, source)


def saved_net(data, folder):
    choices = Choices(data)
    source = _copied(choices.pick(SAVED), folder)
    net = NetDef.FromString((folder / "net.pb").read_bytes())
    edit_message(net, choices, WORDS)
    (folder / "net.pb").write_bytes(net.SerializePartialToString())
    _reseal(folder, "net.pb")
    _score(folder, source)


def tensorflow_index(data, folder):
    choices = Choices(data)
    source = choices.pick(TENSORFLOW)
    entries = dict(variables._table((source / "variables/variables.index").read_bytes()))
    part = choices.pick(["entry", "entry", "entries", "places", "file"])
    if part == "entry":
        key = choices.pick(sorted(entries))
        message = (variables.BundleEntry if key else variables.BundleHeader).FromString(entries[key])
        edit_message(message, choices)
        entries[key] = message.SerializePartialToString()

    def block(name, pairs):
        plain = b"".join(_numbers(0, len(key), len(value)) + key + value for key, value in pairs)
        plain += struct.pack("<II", 0, 1)
        plain = (edited_bytes(plain, choices) if part == name else plain) + b"\0"
        return plain + masked_crc32c(np.frombuffer(plain, np.uint8)).to_bytes(4, "little")

    first = block("entries", entries.items())
    second = block("places", [(b"\xff", _numbers(0, len(first) - 5))])
    footer = _numbers(0, 0, len(first), len(second) - 5).ljust(40, b"\0") + variables._MAGIC
    shutil.copytree(source / "variables", folder / "variables")
    (folder / "variables/variables.index").write_bytes(first + second + edited_bytes(footer, choices))
    stored = variables.Variables(lambda name: inside(folder, name))
    for key in filter(None, entries):
        with suppress(variables.Unsupported):
            stored.read(key.decode(errors="surrogateescape"))


TARGETS = {f.__name__: f for f in (nets, minidb, libsvm, manifest, tensors, saved_net, tensorflow_index)}


@cache
def _recorded_inputs(source):
    with np.load(source / "io.npz") as arrays:
        return {key.removeprefix("0|in|"): arrays[key] for key in arrays if key.startswith("0|in|")}


def _copied(source, folder):
    shutil.copytree(source, folder, dirs_exist_ok=True)
    return source


def seal(folder, stored):
    stored.pop("checksum", None)
    (folder / storage.MANIFEST).write_text(json.dumps(stored | {"checksum": storage._digest(stored)}))


def _reseal(folder, name):
    stored = json.loads((folder / storage.MANIFEST).read_text())
    stored["files"][name] = storage._describe(folder / name)
    seal(folder, stored)


def _score(folder, source):
    rows = [json.loads(line)["row"] for line in source.with_suffix(".jsonl").read_text().splitlines()[:4]]
    if source.name == "hand_built_int4":
        Predictor.load(folder).predict(rows)
    else:
        ranker = Ranker.load(folder)
        ranker.predictor_.predict(rows)
        ranker.predict_proba(rows)


def _numbers(*numbers):
    spelt = bytearray()
    for number in numbers:
        while number > 127:
            spelt.append(number & 127 | 128)
            number >>= 7
        spelt.append(number)
    return bytes(spelt)
