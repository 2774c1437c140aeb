"""A net tied to the arrays that it reads and updates, so that a step costs next to no Python."""

from collections.abc import Callable, Collection, Iterable, MutableMapping, Sequence

from layermodel.core import Net
from layermodel.errors import ModelError
from layermodel.graph import Array
from layermodel.runtime.program import Program, Results
from layermodel.runtime.resident import Residents


class BoundNet:
    """Call it with one array per name in `fields`. The rest is in `state`, where `fixed` never changes."""

    def __init__(
        self,
        net: Net,
        keep: Iterable[str],
        fields: Sequence[str],
        state: MutableMapping[str, Array],
        fixed: Collection[str],
        precision: str,
        program: Callable[..., Program] = Program,
    ) -> None:
        constants = {name: state[name] for name in fixed}
        self.program = program(net, keep, precision=precision, constants=constants, executor="compiled")
        inputs = self.program.inputs
        if missing := [name for name in inputs if name not in fields and name not in state]:
            raise ModelError(
                f"The net reads {missing[0]!r}, which is no parameter and in neither of the model's input "
                "schemas. Add it to one of them."
            )
        self._feeds = [(slot, fields.index(name)) for slot, name in enumerate(inputs) if name in fields]
        self._held = {name: slot for slot, name in enumerate(inputs) if name not in fields}
        self._outputs = len(self.program.outputs)
        self._residents = Residents()
        self.bind(state)

    def bind(self, state: MutableMapping[str, Array]) -> None:
        """Run on other arrays from now on."""
        self._state = state
        self._slots: list[Array] = [
            state[name] if name in self._held else None for name in self.program.inputs
        ]
        for name in self.program.lasting:
            if name in self._held:
                self._slots[self._held[name]] = self._residents.hold(name, state[name])

    def sync(self) -> None:
        """Bring the arrays of `state` up to date with what ran on a GPU."""
        self._residents.hand_back()

    def __call__(self, batch: Sequence[Array]) -> Results:
        slots = self._slots
        for slot, position in self._feeds:
            slots[slot] = batch[position]
        results = self.program.run(tuple(slots))
        if len(results) > self._outputs:  # state that changed its size comes back instead of being updated
            for name in self._held.keys() & results.keys() - set(self.program.outputs):
                slots[self._held[name]] = self._state[name] = results[name]
        return results
