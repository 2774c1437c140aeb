"""Train a click model with joined genres and a history, then score its ONNX export. Needs the `onnx` extra.

    python examples/movie_clicks.py [FOLDER]

FOLDER holds MovieLens's `movies.csv` and `ratings.csv`, or its parts `train.csv`, `valid.csv` and `test.csv`.
Without it the ratings are made up. A rating of 4 or more counts as a click.
"""

import csv
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from layermodel import Ranker
from layermodel.interop.onnx import export

HISTORY = 20


def read(folder):
    def rows(path):
        return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))

    files = [folder / f"{name}.csv" for name in ("ratings", "train", "valid", "test")]
    ratings = [
        (int(row["timestamp"]), int(row["userId"]), int(row["movieId"]), float(row["rating"]))
        for file in files
        if file.exists()
        for row in rows(file)
    ]
    return ratings, [
        {"movie": int(row["movieId"]), "genres": row["genres"]} for row in rows(folder / "movies.csv")
    ]


def generate(count=6000, users=60, movies=100):
    """Each user likes some genres, and some movies are better than others."""
    random = np.random.default_rng(0)
    names = np.array(["Action", "Comedy", "Drama", "Horror", "Romance"])
    genres = random.random((movies, len(names))) < 0.4
    appeal = random.normal(size=(users, len(names))) @ genres.T + random.normal(size=movies)
    pairs = zip(random.integers(users, size=count).tolist(), random.integers(movies, size=count).tolist())
    ratings = [(time, u, m, 3.5 + appeal[u, m] + random.normal(0, 0.5)) for time, (u, m) in enumerate(pairs)]
    return ratings, [{"movie": m, "genres": "|".join(names[genres[m]])} for m in range(movies)]


def with_histories(ratings):
    """A row's history holds only what its user liked before it, so it cannot give the label away."""
    liked, rows = defaultdict(list), []
    for _, user, movie, stars in sorted(ratings):
        rows.append({"user": user, "movie": movie, "history": liked[user][-HISTORY:], "click": stars >= 4})
        if stars >= 4:
            liked[user].append(movie)
    return rows


def split(rows):
    """The last tenth of each user's rows is for testing, and the tenth before it for validation."""
    by_user, train, valid, test = defaultdict(list), [], [], []
    for row in rows:
        by_user[row["user"]].append(row)
    for own in by_user.values():
        first, second = int(0.8 * len(own)), int(0.9 * len(own))
        train += own[:first]
        valid += own[first:second]
        test += own[second:]
    return train, valid, test


def score_with_onnxruntime(path, rows, movies):
    """What a server does without layermodel: it joins the genres, and passes a list as lengths and values."""
    import onnxruntime  # after `export`, which says how to install it

    genres_of = {row["movie"]: row["genres"].split("|") if row["genres"] else [] for row in movies}
    genres = [genres_of[row["movie"]] for row in rows]
    inputs = {
        "user": np.array([row["user"] for row in rows], np.int64),
        "movie": np.array([row["movie"] for row in rows], np.int64),
        "history:lengths": np.array([len(row["history"]) for row in rows], np.int32),
        "history:values": np.array([movie for row in rows for movie in row["history"]], np.int64),
        "genres:lengths": np.array([len(names) for names in genres], np.int32),
        "genres:values": np.array([name for names in genres for name in names], object),
    }
    return onnxruntime.InferenceSession(path).run(["score"], inputs)[0]


def main(folder=None):
    ratings, movies = read(Path(folder)) if folder else generate()
    train, valid, test = split(with_histories(ratings))
    ranker = Ranker(
        "din",
        label="click",
        categorical=["user", "movie"],
        features={"history": {"kind": "sequence", "table": "movie", "max_length": HISTORY}},
        joins=[{"table": movies, "on": "movie"}],
    ).fit(train, eval_set=valid)
    auc = ranker.evaluate(test)["auc"]

    with tempfile.TemporaryDirectory() as out:
        export(ranker, Path(out, "model.onnx"))
        served = score_with_onnxruntime(Path(out, "model.onnx"), test, movies)
    difference = np.abs(served - ranker.predict(test)).max()
    print(f"Test AUC {auc:.3f}. onnxruntime's scores differ by at most {difference:.1e}.")
    return auc, difference


if __name__ == "__main__":
    main(*sys.argv[1:])
