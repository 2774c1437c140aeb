"""Groups of nodes that have a better form here."""

from collections.abc import Sequence
from typing import Any

from layermodel.interop.importing import Draft, Source
from layermodel.interop.onnx.bags import Bags, bags_in
from layermodel.interop.onnx.terms import Term, add_terms, constant_term


def rewrite_patterns(draft: Draft) -> None:
    terms = {name: constant_term(name, array) for name, array in draft.weights.items()}
    add_terms(terms, (step.op for step in draft.steps))
    steps, draft.steps = draft.steps, []
    for step in steps:
        outputs = list(step.op.output)
        term = terms[outputs[0]] if outputs and not step.problems else Term()
        match term if term.name in outputs else None:
            case Term("SequenceAt", [Term("SplitToSequence", [x, split], arguments), position]):
                draft.add(
                    "OnnxSplitAt", [x.name, split.name, position.name], outputs, step.source, **arguments
                )
            case Term("Dropout", [x, *rest]) if not _is_training(rest, term.arguments):
                draft.add("Copy", [x.name], outputs[:1], step.source)
                step.op.output[0] = draft.fresh(outputs[0])  # it stays only if its mask is read
                draft.steps.append(step)
            case Term() if len(outputs) == 1 and (bags := bags_in(term)):
                _add_lookup(draft, bags, outputs, step.source)
            case _:
                draft.steps.append(step)


def _is_training(options: Sequence[Term], arguments: dict[str, Any]) -> bool:
    """Whether a Dropout has a `training_mode` that may be true."""
    return len(options) + len(arguments.get("absent", ())) == 2 and options[-1].value != [False]


def _add_lookup(draft: Draft, bags: Bags, outputs: list[str], source: Source) -> None:
    lengths = draft.fresh(f"{outputs[0]}/lengths")
    draft.add("OffsetsToLengths", [bags.offsets.name, bags.number.name], [lengths], source)
    inputs = [*(term.name for term in (bags.table, bags.weights, bags.ids) if term), lengths]
    if bags.weights:
        draft.add("SparseLengthsWeightedSum", inputs, outputs, source, grad_on_weights=True)
    else:
        draft.add(f"{'Sparse' if bags.ids else ''}Lengths{bags.pool}", inputs, outputs, source)
