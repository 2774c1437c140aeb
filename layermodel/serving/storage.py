"""Folders of checksummed files under a JSON manifest, written beside their target and renamed into place."""

import glob
import hashlib
import json
import math
import os
import secrets
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from layermodel import __version__
from layermodel.errors import ArgumentError, FormatError, ModelError
from layermodel.graph import Array
from layermodel.serving.tensor_file import map_tensors, require_finite, write_tensors

__all__ = ["FolderFormat", "PathLike", "StoredFolder", "as_path", "replacing_file", "require_finite"]

type PathLike = str | os.PathLike[str]

MANIFEST, TENSORS = "manifest.json", "tensors.safetensors"
_DESKTOP_LITTER = {".DS_Store", "Thumbs.db"}
_TILE = (127, 511)  # 64-bit words; fits the L2 cache, and with odd sides a change to every word cannot cancel
_TILES_MAPPED = 64  # at a time, so that a large file does not count as the process's memory


@dataclass(frozen=True)
class StoredFolder:
    """An opened folder."""

    path: Path
    contents: dict[str, Any]
    tensors: dict[str, Array]
    files: Mapping[str, Any]

    def read_file(self, name: str) -> bytes:
        return self._checked(name).read_bytes()

    def map_file(self, name: str) -> dict[str, Array]:
        """The tensors of a further file."""
        return map_tensors(self._checked(name))

    def _checked(self, name: str) -> Path:
        if name not in self.files:
            raise FormatError(f"{self.path / MANIFEST} does not list {name}.")
        _check_file(self.path, name, self.files[name], contents=True)
        return self.path / name


@dataclass(frozen=True)
class FolderFormat:
    """One kind of stored folder, such as "model", and the newest version of it that this release knows."""

    kind: str
    version: int

    def write(
        self,
        folder: PathLike,
        contents: Mapping[str, Any],
        tensors: Mapping[str, Array],
        files: Mapping[str, bytes] | None = None,
        check: Callable[[Path], object] = lambda draft: None,
        add: Callable[[Path], Iterable[str]] = lambda draft: (),
    ) -> None:
        """Store the folder whole or not at all. `check` sees it before it takes the target's place.

        `add` puts further files in the draft that it is given, and returns their names.
        """
        files = files or {}
        for name in files:
            if not _is_plain(name) or name in (MANIFEST, TENSORS):
                raise ArgumentError(f"{name!r} cannot name a file of a {self.kind}. Use another plain name.")
        try:
            contents = json.loads(json.dumps(contents, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"What is stored with a {self.kind} must be JSON: {error}.") from None
        target = self.check_destination(folder)
        with _draft_beside(target) as draft:
            _remove_other_drafts(target, draft)
            write_tensors(draft / TENSORS, tensors)
            for name, data in files.items():
                (draft / name).write_bytes(data)
            names = (TENSORS, *files, *add(draft))
            with _flushing([draft / name for name in names]):
                manifest = {
                    "format": f"layermodel {self.kind}",
                    "version": self.version,
                    "written_by": __version__,
                    "files": {name: _describe(draft / name) for name in names},
                    "contents": contents,
                }
                manifest["checksum"] = _digest(manifest)
                (draft / MANIFEST).write_text(json.dumps(manifest, indent=1))
                with _flushing([draft / MANIFEST, draft]):
                    check(draft)
            _swap(draft, self.check_destination(target))

    def read(self, folder: PathLike, verify: bool = True) -> StoredFolder:
        """Open the folder. Without `verify`, the tensors' file is checked in size and layout only."""
        path = _surviving(as_path(folder))
        manifest = self._manifest(path)
        if manifest.pop("checksum", None) != _digest(manifest):
            raise FormatError(f"{path / MANIFEST} was altered: it does not match its checksum.")
        files, contents = manifest.get("files"), manifest.get("contents")
        if not isinstance(files, dict) or not isinstance(contents, dict) or TENSORS not in files:
            raise FormatError(f"{path / MANIFEST} does not list the {self.kind}'s files and contents.")
        _check_file(path, TENSORS, files[TENSORS], contents=verify)
        return StoredFolder(path, contents, map_tensors(path / TENSORS), files)

    def exists(self, folder: PathLike) -> bool:
        """Whether there is a manifest to read."""
        return (_surviving(as_path(folder)) / MANIFEST).is_file()

    def check_destination(self, folder: PathLike) -> Path:
        """Refuse a place where saving would fail or destroy other files, and return its real path."""
        target = as_path(folder).resolve()
        advice = f"Save the {self.kind} to a new or empty folder."
        _require_writable(target, folder)
        if not target.exists():
            return target
        if not target.is_dir():
            raise ModelError(f"{folder} is a file. {advice}")
        own = set(_DESKTOP_LITTER)
        with suppress(FormatError):
            files = self._manifest(target).get("files")
            own |= {MANIFEST, *(files if isinstance(files, dict) else ())}
        foreign = sorted(path.name for path in target.iterdir() if path.name not in own or path.is_dir())
        if foreign:
            raise ModelError(
                f"{folder} holds {', '.join(foreign[:5])}, which saving would delete as no part of an "
                f"earlier {self.kind}. {advice}"
            )
        if target == Path.cwd() or os.path.ismount(target):
            raise ModelError(f"{folder} is in use and cannot be replaced. Name a folder inside it.")
        return target

    def _manifest(self, folder: Path) -> dict[str, Any]:
        if not folder.is_dir():
            problem = "is a file, not a folder" if folder.exists() else "does not exist"
            raise FormatError(f"{folder} {problem}. Name the folder of a saved {self.kind}.")
        if not (folder / MANIFEST).exists():
            raise FormatError(f"{folder} is no saved {self.kind}: it has no {MANIFEST}.")
        path = _member(folder, MANIFEST)
        try:
            manifest = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise FormatError(f"{path} is cut short or damaged: {error}.") from None
        if not isinstance(manifest, dict) or manifest.get("format") != f"layermodel {self.kind}":
            raise FormatError(f"{path} does not describe a layermodel {self.kind}.")
        version = manifest.get("version")
        if type(version) is not int or version < 1:
            raise FormatError(f"{path} gives the format version {version!r}, which does not exist.")
        if version > self.version:
            raise FormatError(
                f"{path} has format version {version}, which is newer than layermodel {__version__} can "
                f"read (up to {self.version}). Upgrade layermodel."
            )
        return manifest


def as_path(path: PathLike) -> Path:
    """With `~` as the home folder. `Path.expanduser` would refuse a name such as `~draft`."""
    return Path(os.path.expanduser(path))


@contextmanager
def replacing_file(path: PathLike) -> Iterator[Path]:
    """A path to write to. If the block succeeds, that file and any made next to it move into place."""
    path = as_path(path)
    target = path.resolve()
    if path.exists() and not path.is_file():  # a link to a pipe resolves to nothing
        raise ModelError(f"{path} exists and is no ordinary file. Name the file to write.")
    _require_writable(target, path)
    with _draft_beside(target) as draft:
        yield draft / target.name
        files = sorted(draft.iterdir(), key=lambda file: file.name == target.name)
        # A full disk may only show in flushing, and must not leave one file new and its sibling old.
        for file in files:
            _flush(file)
            _require_writable(target.with_name(file.name), target.with_name(file.name))
        for file in files:
            file.replace(target.with_name(file.name))


def checksum(path: Path) -> str:
    """SHA-256 of each tile's row and column sums: ten times as fast as hashing a table's every byte."""
    digest, tile_bytes = hashlib.sha256(), 8 * math.prod(_TILE)
    tiles = path.stat().st_size // tile_bytes
    with path.open("rb") as file:
        for first in range(0, tiles, _TILES_MAPPED):
            shape = (min(_TILES_MAPPED, tiles - first), *_TILE)
            for tile in np.asarray(np.memmap(file, "<u8", "r", first * tile_bytes, shape)):
                digest.update(np.concatenate([tile.sum(0), tile.sum(1)], dtype="<u8").data)
        file.seek(tiles * tile_bytes)
        digest.update(file.read())
    return digest.hexdigest()


def _describe(path: Path) -> dict[str, Any]:
    return {"bytes": path.stat().st_size, "checksum": checksum(path)}


def _digest(manifest: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest, separators=(",", ":"), sort_keys=True).encode()).hexdigest()


def _is_plain(name: str) -> bool:
    return name not in ("", ".", "..") and not set(name) & set("/\\:\0")


def _member(folder: Path, name: str) -> Path:
    path = folder / name
    if not _is_plain(name) or not path.resolve().is_relative_to(folder.resolve()):
        raise FormatError(f"{path} points outside its folder. Copy the file itself there.")
    if not path.is_file():
        raise FormatError(f"{path} is missing. Copy the whole folder again.")
    return path


def _check_file(folder: Path, name: str, expected: Any, contents: bool) -> None:
    path = _member(folder, name)
    if not isinstance(expected, dict) or not isinstance(expected.get("bytes"), int):
        raise FormatError(f"{folder / MANIFEST} does not give the size of {name}.")
    if (size := path.stat().st_size) != expected["bytes"]:
        cause = "is truncated" if size < expected["bytes"] else "was altered"
        raise FormatError(f"{path} {cause}: it has {size} bytes, not {expected['bytes']}. Copy it again.")
    if contents and checksum(path) != expected.get("checksum"):
        raise FormatError(f"{path} was altered: it does not match its checksum. Copy it again.")


def _require_writable(target: Path, name: PathLike) -> None:
    """Renaming would replace a read-only file or folder without complaint."""
    parent = next((path for path in target.parents if path.exists()), target)
    if not parent.is_dir() or not os.access(parent, os.W_OK | os.X_OK):
        raise ModelError(f"{name} cannot be made, as {parent} is no folder that you may write to.")
    if target.exists() and not os.access(target, os.W_OK):
        raise ModelError(f"{name} is read-only. Make it writable, or name another place.")


@contextmanager
def _draft_beside(target: Path) -> Iterator[Path]:
    # Not `tempfile.mkdtemp`, whose folders other users cannot read.
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.draft")
    draft.mkdir(parents=True)
    try:
        yield draft
    except OSError as error:
        if error.errno and (error.filename is None or str(error.filename).startswith(str(draft))):
            error.filename = str(target)  # a failed write names no file, and the draft is about to go
        raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _remove_other_drafts(target: Path, own: Path) -> None:
    """A process that was killed while it saved left a draft, which may be as large as the model."""
    for draft in set(target.parent.glob(f".{glob.escape(target.name)}.{'[0-9a-f]' * 8}.draft")) - {own}:
        # Moved away first: if its writer is alive after all, it then fails rather than publish a part.
        with suppress(OSError):
            shutil.rmtree(draft.rename(own / draft.name))


def _previous(target: Path) -> Path:
    return target.parent / f".{target.name}.previous"


def _surviving(folder: Path) -> Path:
    """A process that died between the two renames of `_swap` left the earlier folder under another name."""
    previous = _previous(folder.resolve())
    return previous if not folder.exists() and previous.is_dir() else folder


def _swap(draft: Path, target: Path) -> None:
    previous = _previous(target)
    try:
        if target.exists():
            shutil.copymode(target, draft)
            shutil.rmtree(previous, ignore_errors=True)
            target.rename(previous)
        draft.rename(target)
    finally:
        if not target.exists() and previous.exists():
            previous.rename(target)
    _flush(target.parent)
    shutil.rmtree(previous, ignore_errors=True)


@contextmanager
def _flushing(paths: Iterable[Path]) -> Iterator[None]:
    """The disk takes the files while the block runs. It has them all once the block has succeeded."""
    errors: list[Exception] = []

    def flush() -> None:
        try:
            for path in paths:
                _flush(path)
        except Exception as error:
            errors.append(error)

    # Not an executor, which takes no work once the main thread has ended.
    thread = threading.Thread(target=flush)
    thread.start()
    try:
        yield
    finally:
        thread.join()
    if errors:
        raise errors[0]


def _flush(path: Path) -> None:
    if os.name == "nt" and path.is_dir():  # Windows cannot open a folder
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
