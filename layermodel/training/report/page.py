"""Lays the report out. It is built as a tree of elements, so no text of the user's can become markup."""

import math
from collections.abc import Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element, tostring

from layermodel import __version__
from layermodel.serving import Predictor
from layermodel.training import scoring
from layermodel.training.fitting import Fitted
from layermodel.training.progress import Progress
from layermodel.training.report import plots
from layermodel.training.report.analysis import Analysis

_SHOWN_FEATURES, _SHOWN_METRICS = 30, 4
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #111827; background: #fff; max-width: 62rem;
  margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #e5e7eb }
h3 { margin-bottom: .2rem }
p, figcaption { color: #4b5563 }
figure { display: inline-block; margin: 0 .5rem 1rem 0; width: 20rem; max-width: 100%; text-align: center }
img { width: 100% }
section { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem 1.2rem .2rem 0; text-align: left; border-bottom: 1px solid #f3f4f6; max-width: 34rem;
  overflow-wrap: break-word }
.number { text-align: right; white-space: nowrap }
.bar { background: #2563eb; height: .7rem }
summary { cursor: pointer }
"""

Cell = str | int | float | Element


def render(fitted: Fitted, predictor: Predictor) -> str:
    spec, tasks = scoring.described(fitted.model)
    facts, progress, summary = fitted.model.metadata, fitted.progress, fitted.summary
    title = f"{', '.join(task.name for task in tasks)}: {facts['model']} model"
    kept = progress.best or progress.checks[-1]
    introduction = (
        f"Trained on {facts['rows']['train']:,} rows for {progress.checks[-1].epoch:.1f} epochs in batches "
        f"of {facts['course']['batch_size']:,}, with the loss {', '.join(task.loss for task in tasks)}. "
        f"The weights are those of epoch {kept.epoch:.1f}."
    )
    body = [_tag("h1", title), _tag("p", introduction)]
    if fitted.metrics:
        caveat = (
            f"On {facts['rows']['valid']:,} validation rows. They also chose when to stop, so expect a "
            "little less on new rows."
        )
        rows = [(name, float(value), value.note) for name, value in fitted.metrics.items()]
        body += [_tag("h2", "Metrics"), _tag("p", caveat), _table(("Metric", "Value", "Convention"), rows)]
    body += [_tag("h2", "Learning curves"), *_curves(progress)]
    if fitted.sample is not None:
        body += _findings(Analysis(predictor, fitted.sample))
    layers = _table(("Layer", "Type", "Output row", "Parameters"), [row[:4] for row in summary.rows])
    body += [
        _tag("h2", "Columns"),
        _table(("Column", "Type", "Details"), spec.summary()),
        _tag("h2", "Model"),
        _tag("p", f"{summary.trainable:,} trained parameters; {summary.bytes / 2**20:,.1f} MiB in all."),
        _tag("details", _tag("summary", f"{len(summary.rows):,} layers"), layers),
        _tag("p", f"Made by layermodel {__version__}."),
    ]
    head = _tag(
        "head",
        Element("meta", charset="utf-8"),
        Element("meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        _tag("title", title),
        _tag("style", _STYLE),
    )
    return "<!DOCTYPE html>\n" + tostring(
        _tag("html", head, _tag("body", *body), lang="en"), "unicode", method="html"
    )


def _curves(progress: Progress) -> Iterator[Element]:
    checks = progress.checks
    names = list(dict.fromkeys(filter(None, [progress.monitor, *checks[0].metrics])))[:2]
    curves = {"training loss": [check.train_loss for check in checks]}
    curves |= {
        f"validation {name}": [check.metrics.get(name, math.nan) for check in checks] for name in names
    }
    for caption, values in curves.items():
        yield _figure(plots.curve([check.epoch for check in checks], values, progress.best_index), caption)
    if progress.best:
        yield _tag(
            "p", "The dashed line marks the weights that were kept. The training loss includes dropout."
        )


def _findings(analysis: Analysis) -> Iterator[Element]:
    sample, names = f"{analysis.rows:,} validation rows", list(analysis.metrics)[:_SHOWN_METRICS]
    if figures := [_figure(plots.calibration(*means), task) for task, *means in analysis.calibration()]:
        yield _tag("h2", "Calibration")
        yield _tag("p", f"Each point is a tenth of {sample}, by score. On the dashed line, scores are right.")
        yield from figures
    importance = analysis.importance()
    largest, shown = max([1e-12, *importance.values()]), list(importance.items())[:_SHOWN_FEATURES]
    yield _tag("h2", "Feature importance")
    yield _tag(
        "p",
        f"How much worse {names[0]} gets on {analysis.shuffled_rows:,} validation rows when one column is "
        "shuffled between them. Columns that carry the same information hide each other. "
        f"{len(shown)} of {len(importance)} are shown.",
    )
    bars = [
        Element("div", {"class": "bar", "style": f"width: {16 * max(0, x) / largest:.2f}rem"})
        for _, x in shown
    ]
    yield _table(("Column", "Change", ""), [(*pair, bar) for pair, bar in zip(shown, bars)])
    if segments := analysis.segments(list(importance)):
        yield _tag("h2", "Metrics by segment")
        yield _tag(
            "p", f"The commonest values of important columns among {sample}. Small segments are noisy."
        )
    for column, found in segments.items():
        rows: list[Sequence[Cell]] = [
            (s.value or "(missing)", s.rows, *(s.metrics.get(name, math.nan) for name in names))
            for s in found
        ]
        yield _tag("h3", column)
        yield _table(("Value", "Rows", *names), rows)


def _tag(name: str, *content: str | Element, **attributes: str) -> Element:
    element = Element(name, attributes)
    element.text = "".join(item for item in content if isinstance(item, str))
    element.extend([item for item in content if isinstance(item, Element)])
    return element


def _figure(address: str, caption: str) -> Element:
    return _tag("figure", Element("img", src=address, alt=caption), _tag("figcaption", caption))


def _table(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Element:
    rows = list(rows)
    sides = [{"class": "number"} if isinstance(cell, int | float) else {} for cell in rows[0]]
    lines = [_tag("tr", *(_tag("th", heading, **side) for heading, side in zip(headings, sides)))]
    lines += [
        _tag("tr", *(_tag("td", _shown(cell), **side) for cell, side in zip(row, sides))) for row in rows
    ]
    return _tag("section", _tag("table", *lines))


def _shown(cell: Cell) -> str | Element:
    if isinstance(cell, float):
        return "undefined" if math.isnan(cell) else f"{cell:.4f}"
    return f"{cell:,}" if isinstance(cell, int) else cell
