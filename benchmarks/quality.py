"""Model quality with default settings on public data sets: `python benchmarks/quality.py DATA_DIR`.

DATA_DIR holds one folder per data set, as docs/quality.md describes. LightGBM runs beside layermodel if it
is installed. Every model is fitted on train, stopped on valid and scored on `--split`.
"""

import argparse
import json
import time
import warnings
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

from layermodel import Ranker
from layermodel.training import metrics

SPLITS = ("train", "valid", "test")
HISTORY = 20


@dataclass
class Problem:
    """Each split as `Ranker.fit` takes it, and the settings that say what the columns are."""

    splits: dict
    settings: dict = field(default_factory=dict)


def files(folder):
    return {
        split: next(p for p in sorted(folder.glob(f"*{split}*")) if p.suffix != ".query") for split in SPLITS
    }


def movie_table(folder):
    movies = pd.read_csv(folder / "movies.csv")
    year = movies.pop("title").str.extract(r"\((\d{4})\)\s*$")[0].astype(float)
    return movies.assign(year=year)


def movielens(folder):
    movies, splits = movie_table(folder), {}
    for split, path in files(folder).items():
        rows = pd.read_csv(path).merge(movies, "left", "movieId")
        splits[split] = rows.drop(columns=["rating", "timestamp"]).assign(
            liked=(rows.rating >= 4).astype(int)
        )
    return Problem(splits, {"label": "liked", "categorical": ["userId", "movieId"]})


def adult(folder):
    """The official test file starts with a comment, and its labels end in a dot."""
    names = [f"c{i}" for i in range(15)]
    splits = {
        split: pd.read_csv(path, names=names, skipinitialspace=True, comment="|")
        for split, path in files(folder).items()
    }
    splits["test"]["c14"] = splits["test"]["c14"].str.rstrip(".")
    return Problem(splits, {"label": "c14", "positive": ">50K"})


PROBLEMS = {
    "movielens-small": movielens,
    "adult": adult,
    "bank-marketing": lambda folder: Problem(files(folder), {"label": "y", "drop": ["duration"]}),
    "coupon": lambda folder: Problem(files(folder), {"label": "Y"}),
    "lambdarank-example": lambda folder: Problem(files(folder)),
}


def run_layermodel(problem, split, seed, settings):
    began = time.perf_counter()
    ranker = Ranker(**problem.settings | settings, seed=seed)
    ranker.fit(problem.splits["train"], eval_set=problem.splits["valid"])
    seconds = time.perf_counter() - began
    found = ranker.metrics_ if split == "valid" else ranker.evaluate(problem.splits[split])
    return found | {"seconds": seconds, "epochs": ranker.progress_.checks[-1].epoch}


def frames_for_trees(name, problem):
    """Each split's features, labels and group sizes. Categories seen under twice become missing."""
    if name == "lambdarank-example":
        from sklearn.datasets import load_svmlight_file

        return {
            split: (
                *load_svmlight_file(path, n_features=301, zero_based=True),
                np.loadtxt(f"{path}.query", int),
            )
            for split, path in problem.splits.items()
        }
    dialects = {
        "bank-marketing": {"sep": ";"},
        "coupon": {"dtype": str, "keep_default_na": False},
    }
    label, tables = problem.settings["label"], {}
    for split, rows in problem.splits.items():
        table = pd.read_csv(rows, **dialects[name]) if name in dialects else rows.copy()
        if "genres" in table:
            table = table.join(table.pop("genres").str.get_dummies("|").add_prefix("is_"))
        tables[split] = table.drop(columns=problem.settings.get("drop", []))
    train, found = tables["train"], {}
    categorical = {*train.select_dtypes(exclude="number"), *problem.settings.get("categorical", ())} - {label}
    for split, table in tables.items():
        table = table.reindex(columns=train.columns, fill_value=0)
        for column in categorical:
            counts = train[column].value_counts()
            known = table[column].where(table[column].isin(counts.index[counts >= 2]))
            table[column] = pd.Categorical(known, sorted(counts.index[counts >= 2]))
        y = table.pop(label).astype(str).isin(["1", "yes", ">50K"]).to_numpy(int)
        found[split] = table.set_axis([f"f{i}" for i in range(table.shape[1])], axis=1), y, None
    return found


def run_lightgbm(frames, split):
    """Default settings, at most 1,000 rounds and a patience of 50."""
    import lightgbm

    began = time.perf_counter()
    train = lightgbm.Dataset(frames["train"][0], frames["train"][1], group=frames["train"][2])
    valid = train.create_valid(frames["valid"][0], frames["valid"][1], group=frames["valid"][2])
    x, y, sizes = frames[split]
    objective = {"objective": "binary"} if sizes is None else {"objective": "lambdarank", "eval_at": [10]}
    stopping = [lightgbm.early_stopping(50, verbose=False)]
    booster = lightgbm.train(
        objective | {"verbose": -1, "num_threads": 1}, train, 1000, [valid], callbacks=stopping
    )
    found, scores = {"seconds": time.perf_counter() - began}, booster.predict(x)
    if sizes is not None:
        return found | {"ndcg@10": metrics.ndcg(y, scores, np.repeat(np.arange(len(sizes)), sizes), 10)}
    return found | {"auc": metrics.auc(y, scores), "log_loss": metrics.log_loss(y, scores)}


def with_histories(liked):
    """Each training row gets the movies that its user liked before; later rows get all of training's."""
    train = liked["train"].sort_values(["userId", "timestamp", "movieId"])
    movies = train.groupby("userId").movieId.agg(list)
    before = [own[max(i - HISTORY, 0) : i] for own in movies for i in range(len(own))]
    latest = movies.map(lambda own: own[-HISTORY:]).to_dict()
    later = {
        name: rows.assign(history=[latest.get(user, []) for user in rows.userId])
        for name, rows in liked.items()
    }
    return later | {"train": train.assign(history=before)}


def run_retrieval(folder, split, seed, settings, history):
    """Recall@10 of each user's liked movies in `split`, among all movies that they had not rated before."""
    movies, rated = movie_table(folder), {name: pd.read_csv(path) for name, path in files(folder).items()}
    liked = {name: rows[rows.rating >= 4] for name, rows in rated.items()}
    own = {
        "options": {"item": ["movieId", "genres", "year"]} | settings.get("options", {}),
        "joins": [{"table": movies, "on": "movieId"}],
        "categorical": ["userId", "movieId"],
        "drop": ["rating", "timestamp"],
    }
    if history:
        liked, own["features"] = with_histories(liked), {"history": {"kind": "sequence", "table": "movieId"}}
    began = time.perf_counter()
    ranker = Ranker("two_tower", **settings | own, seed=seed).fit(liked["train"], eval_set=liked["valid"])
    seconds = time.perf_counter() - began
    position = pd.Series(np.arange(len(movies)), movies.movieId)
    wanted = liked[split].movieId.map(position).groupby(liked[split].userId).agg(set)
    earlier = pd.concat([rated[name] for name in SPLITS[: SPLITS.index(split)]])
    seen = earlier.movieId.map(position).groupby(earlier.userId).agg(list)[wanted.index]
    users = liked[split].drop_duplicates("userId").sort_values("userId").filter(["userId", "history"])
    top = ranker.retrieve(users, movies, 10, seen.tolist()).indices
    recall = np.mean([len(relevant.intersection(row)) / len(relevant) for relevant, row in zip(wanted, top)])
    return {"recall@10": recall, "seconds": seconds, "epochs": ranker.progress_.checks[-1].epoch}


def print_row(name, model, runs):
    metric = next(key for key in ("auc", "ndcg@10", "recall@10") if key in runs[0])
    values = [run[metric] for run in runs]
    spread = f" ({np.std(values, ddof=1):.4f})" if len(runs) > 1 else ""
    loss, epochs = (
        f"{np.mean([run[key] for run in runs]):.{digits}f}" if key in runs[0] else ""
        for key, digits in (("log_loss", 4), ("epochs", 1))
    )
    seconds = np.median([run["seconds"] for run in runs])
    print(
        f"| {name} | {model} | {metric} {np.mean(values):.4f}{spread} | {loss} | {epochs} | {seconds:.1f} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA_DIR")
    parser.add_argument(
        "--sets", nargs="+", choices=[*PROBLEMS, "retrieval"], default=[*PROBLEMS, "retrieval"]
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--split", choices=SPLITS[1:], default="test", help="choose settings on valid only")
    parser.add_argument("--settings", type=json.loads, default={}, help="Ranker's settings, as JSON")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    split, seeds = arguments.split, range(arguments.seeds)
    print(
        f"| Data ({split}) | Model | Mean (sd) | Log loss | Epochs | Seconds per fit |\n" + "|---" * 6 + "|"
    )
    for name in arguments.sets:
        if name == "retrieval":
            for model, history in ("two_tower", False), ("two_tower with history", True):
                folder = arguments.data / "movielens-small"
                print_row(
                    name, model, [run_retrieval(folder, split, s, arguments.settings, history) for s in seeds]
                )
            continue
        problem = PROBLEMS[name](arguments.data / name)
        print_row(
            name, "layermodel", [run_layermodel(problem, split, seed, arguments.settings) for seed in seeds]
        )
        if find_spec("lightgbm"):
            print_row(name, "LightGBM", [run_lightgbm(frames_for_trees(name, problem), split)])


if __name__ == "__main__":
    main()
