"""Opening an ONNX model: a message, its bytes, a file, or a zip archive."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import IO, TYPE_CHECKING

from google.protobuf.message import DecodeError

from layermodel.errors import ArgumentError, FormatError, ModelError
from layermodel.interop.importing import limits
from layermodel.serving.storage import PathLike, as_path

if TYPE_CHECKING:
    from onnx import ModelProto

type ModelSource = ModelProto | bytes | PathLike
MODEL_MEMBER = "__MODEL_PROTO"
MAX_EXPANSION = 100  # times an archive's own size, beyond `limits.MAX_FILLED_BYTES`


@dataclass(frozen=True)
class Opened:
    """A model, with the folder of its external data and the function that gives raw values by name."""

    proto: ModelProto
    folder: Path | None
    raw_value: Callable[[str], bytes | None]


def is_onnx(path: Path) -> bool:
    """By its name, as an archive, or by the version number that a model starts with."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(2)
    is_versioned = len(start) == 2 and start[0] == 0x08 and 3 <= start[1] < 0x20
    return path.suffix.lower() == ".onnx" or is_versioned or (path.suffix.lower(), start) == (".zip", b"PK")


def require_onnx() -> None:
    if find_spec("onnx") is None:
        raise ModelError("Importing ONNX models needs the onnx package. Run: pip install 'layermodel[onnx]'")


@contextmanager
def opened(model: ModelSource, raw_values: Mapping[str, bytes] | None = None) -> Iterator[Opened]:
    require_onnx()
    from onnx import ModelProto

    raw_value = (raw_values or {}).get
    if isinstance(model, ModelProto):
        yield Opened(model, None, raw_value)
    elif isinstance(model, bytes):
        yield Opened(_parsed(model, "The data"), None, raw_value)
    elif not isinstance(model, str | os.PathLike):
        raise ArgumentError(f"Expected an ONNX model, its bytes or its path, not {model!r:.80}.")
    else:
        path = as_path(model)
        with path.open("rb") as file:
            if file.peek(2)[:2] == b"PK":
                with opened_archive(file) as archive:
                    yield archive
            elif os.fstat(file.fileno()).st_size > limits.MAX_MESSAGE_BYTES:
                raise FormatError(f"{model} is above 2 GB, so it is no ONNX model. Use external data.")
            else:
                yield Opened(_parsed(file.read(), str(model)), path.parent, raw_value)


@contextmanager
def opened_archive(file: PathLike | IO[bytes]) -> Iterator[Opened]:
    """A member is unpacked only when a tensor asks for it."""
    require_onnx()
    try:
        with zipfile.ZipFile(as_path(file) if isinstance(file, str | os.PathLike) else file) as archive:
            members = {member.filename: member for member in archive.infolist()}
            unpacked = sum(member.file_size for member in members.values())
            if unpacked > limits.MAX_FILLED_BYTES + MAX_EXPANSION * archive.start_dir:
                raise FormatError(
                    f"The archive expands from {archive.start_dir} to {unpacked} bytes, more than "
                    f"{MAX_EXPANSION} times. If you trust it, pack it without compression."
                )

            def read(name: str) -> bytes | None:
                if (member := members.get(name)) is None:
                    return None
                # The other methods cannot be stopped at the size that the member declares.
                if (
                    member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
                    or member.flag_bits & 1
                ):
                    raise FormatError(
                        f"{name!r} in the archive must be stored or deflated, and not encrypted."
                    )
                with archive.open(member) as stream:
                    return stream.read(member.file_size)

            if (data := read(MODEL_MEMBER)) is None:
                raise FormatError(f"The archive has no member {MODEL_MEMBER}, which must hold the model.")
            yield Opened(_parsed(data, MODEL_MEMBER), None, read)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise FormatError(f"The archive is damaged: {error}. Copy or pack it again.") from None


def _parsed(data: bytes, what: str) -> ModelProto:
    from onnx import ModelProto

    try:
        model: ModelProto = ModelProto.FromString(data)
        return model
    except DecodeError:
        raise FormatError(
            f"{what} is no ONNX model: it is cut short, damaged, nested too deeply or something else."
        ) from None
