"""A checkpoint: all state of a run between two steps, so that resuming gives the bits of never stopping."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from layermodel.errors import FormatError, ModelError
from layermodel.graph import Array
from layermodel.ops.primitives.libraries import aligned_copy
from layermodel.serving.storage import FolderFormat, PathLike, require_finite
from layermodel.training.distributed.stored import stored_tables
from layermodel.training.progress import Progress

FORMAT = FolderFormat("checkpoint", version=1)
_PARTS = ("state", "average", "best")


@dataclass
class Checkpoint:
    """`state` is every blob of the train net; `average` and `best` are versions of the trained weights.

    `course` holds what decides the order of batches and checks, which a resumed run must share.
    """

    course: dict[str, Any]
    progress: Progress
    state: dict[str, Array]
    average: dict[str, Array] = field(default_factory=dict)
    best: dict[str, Array] = field(default_factory=dict)

    def write(self, folder: PathLike, trained: Collection[str]) -> None:
        require_finite({name: self.state[name] for name in trained})
        FORMAT.write(folder, self._contents(), self._tensors())

    @staticmethod
    def read(folder: PathLike) -> "Checkpoint":
        """The arrays are read-only maps of the file, or `StoredTable`s if several processes wrote it."""
        stored = FORMAT.read(folder)
        parts: dict[str, dict[str, Array]] = {part: {} for part in _PARTS}
        try:
            for key, array in (stored.tensors | stored_tables(stored)).items():
                part, _, name = key.partition("/")
                parts[part][name] = array
            progress = Progress.from_json(stored.contents["progress"])
            return Checkpoint(dict(stored.contents["course"]), progress, **parts)
        except (KeyError, TypeError, ValueError) as error:
            raise FormatError(f"The checkpoint in {folder} is damaged: {error!r}.") from None

    def resume(self, folder: PathLike) -> None:
        """Take over the checkpoint in a folder, which must be of the same run. `state` is filled in place."""
        stored = Checkpoint.read(folder)
        stored._require_same_run(self.course, self._outline(), folder)
        for part in _PARTS:
            for name, array in getattr(stored, part).items():
                self._take(getattr(self, part), name, array)
        self.progress = replace(stored.progress, epochs=self.progress.epochs)

    def _contents(self) -> dict[str, Any]:
        return {"course": self.course, "progress": self.progress.to_json()}

    def _tensors(self) -> dict[str, Array]:
        return {f"{part}/{name}": array for part in _PARTS for name, array in getattr(self, part).items()}

    def _outline(self) -> Mapping[str, Array]:
        """Arrays in the shapes that a checkpoint of this run has."""
        return self.state

    def _take(self, arrays: dict[str, Array], name: str, source: Array) -> None:
        copy_into(arrays, name, np.asarray(source))

    def _require_same_run(
        self, course: Mapping[str, Any], state: Mapping[str, Array], folder: PathLike
    ) -> None:
        fix = "Resume with the data and settings of that run, or start anew without resuming."
        for name, value in course.items():
            if self.course.get(name) != value:
                then = (
                    f"other {name}"
                    if name.endswith(("rows", "layers"))
                    else f"{name} {self.course.get(name)!r}, not {value!r}"
                )
                raise ModelError(f"The checkpoint in {folder} was made with {then}. {fix}")
        for name in sorted(state.keys() | self.state.keys()):
            ours, theirs = state.get(name), self.state.get(name)
            # A blob that starts empty, such as a map of ids, grows in training.
            if ours is None or theirs is None or (ours.shape != theirs.shape and ours.size):
                raise ModelError(f"The checkpoint in {folder} is of another model: {name!r} differs. {fix}")


def copy_into(arrays: dict[str, Array], name: str, source: Array) -> None:
    if name in arrays and arrays[name].shape == source.shape and arrays[name].dtype == source.dtype:
        np.copyto(arrays[name], source)
    else:
        arrays[name] = aligned_copy(source)
