"""Primitives that have no output: checks, and writes to state. All checks run before any write."""

import numpy as np

from layermodel.errors import NonFiniteError
from layermodel.graph import Array, Primitive, Type, Value
from layermodel.ops.primitives.base import BadOperand, Namespace, register
from layermodel.ops.primitives.indexing import SetRows
from layermodel.ops.primitives.shapes import broadcast_to


class Require(Primitive):
    has_effect = True

    @staticmethod
    def infer(condition: Type, subject: Type, *, problem: str) -> tuple[()]:
        return ()

    @staticmethod
    def compute(xp: Namespace, condition: Array, subject: Array, *, problem: str) -> tuple[()]:
        if not xp.all(condition):
            position = int(xp.nonzero(~xp.reshape(condition, (-1,)))[0][0])
            value = np.asarray(xp.reshape(subject, (-1,))[position : position + 1].tolist()).item()
            raise BadOperand(1, f"holds {value!r} at position {position}. {problem}")
        return ()


class RequireFinite(Primitive):
    has_effect = True

    @staticmethod
    def infer(x: Type, *, what: str) -> tuple[()]:
        return ()

    @staticmethod
    def compute(xp: Namespace, x: Array, *, what: str) -> tuple[()]:
        if not xp.all(xp.isfinite(x)):
            raise NonFiniteError(what)
        return ()


class Assign(Primitive):
    """Overwrite a graph input in place. Only the tracer adds it, for blobs that a net reads and writes."""

    has_effect = True

    @staticmethod
    def infer(state: Type, value: Type) -> tuple[()]:
        return ()

    @staticmethod
    def compute(xp: Namespace, state: Array, value: Array) -> tuple[()]:
        state[...] = value
        return ()


class AssignRows(Primitive):
    """Overwrite rows of a graph input in place. Executors check the ids before they write anything."""

    has_effect = True

    @staticmethod
    def infer(table: Type, ids: Type, rows: Type) -> tuple[()]:
        SetRows.infer(table, ids, rows)
        return ()

    @staticmethod
    def compute(xp: Namespace, table: Array, ids: Array, rows: Array) -> tuple[()]:
        table[xp.astype(ids, xp.int64)] = rows
        return ()


REQUIRE, REQUIRE_FINITE = register(Require), register(RequireFinite)
ASSIGN, ASSIGN_ROWS = register(Assign), register(AssignRows)
WRITES = (ASSIGN, ASSIGN_ROWS)


def require(condition: Value, subject: Value, problem: str) -> None:
    """Refuse the run unless the condition holds everywhere.

    The error names the layer, the field that `subject` came from and its first bad element; `problem`
    then says what is allowed and how to fix it.
    """
    REQUIRE.outputs(condition, broadcast_to(subject, condition.shape), problem=problem)


def require_finite(x: Value, what: str) -> None:
    if x.dtype.kind == "f":
        REQUIRE_FINITE.outputs(x, what=what)
