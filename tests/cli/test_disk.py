"""A full disk or a read-only folder loses no earlier model, checkpoint or export, and leaves no litter."""

import errno
import os
from pathlib import Path

import pytest

from layermodel.serving import storage
from tests.cli.test_commands import TRAIN, run  # noqa: F401

COMMANDS = {
    "out/model": [*TRAIN, "--out"],
    "out/model.onnx": ["export", "out/model", "--onnx"],
    "out/pair": ["export", "out/model", "--caffe2"],
    "out/copy": ["export", "out/model", "--out"],
    "out/scores.csv": ["predict", "out/model", "rows.csv", "--out"],
}


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path("out").rglob("*")}


def test_every_command_leaves_what_was_there(run, monkeypatch):  # noqa: F811
    resource = pytest.importorskip("resource")
    for target, command in COMMANDS.items():
        run(*command, target)
    before, usual = everything(), resource.getrlimit(resource.RLIMIT_FSIZE)

    def refused(reason):
        for target, command in COMMANDS.items():
            said = run(*command, target, status=2).err.splitlines()[-1]
            assert reason in said and target in said and ".draft" not in said
            assert everything() == before

    resource.setrlimit(resource.RLIMIT_FSIZE, (500, usual[1]))
    try:
        refused(os.strerror(errno.EFBIG))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)

    # Permissions do not bind root, who runs the tests in a container.
    monkeypatch.setattr(os, "access", lambda path, mode: not Path(path).is_relative_to(Path.cwd() / "out"))
    refused("no folder that you may write to")
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK or Path(path).name == "pair")
    refused("is read-only")


def test_files_that_belong_together_stay_together(tmp_path, monkeypatch):
    def write(text):
        with storage.replacing_file(tmp_path / "net") as draft:
            draft.write_text(text)
            draft.with_name("weights").write_text(text)

    def flush(path):
        if path.name == "net":
            raise OSError(errno.ENOSPC, "No space left on device")

    write("old")
    monkeypatch.setattr(storage, "_flush", flush)
    with pytest.raises(OSError, match="No space"):
        write("new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"net": "old", "weights": "old"}
