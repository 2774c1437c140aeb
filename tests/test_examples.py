"""The examples, on the data that they generate. The imported tower's test is with the ONNX importer's."""

import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def test_the_click_model_learns_and_onnxruntime_agrees():
    auc, difference = example("movie_clicks")["main"]()
    assert auc > 0.85
    assert difference < 1e-5


def test_a_history_holds_only_earlier_clicks(tmp_path):
    (tmp_path / "ratings.csv").write_text(
        "userId,movieId,rating,timestamp\n1,7,5,30\n1,8,4,10\n1,9,2,20\n2,8,4,40\n"
    )
    (tmp_path / "movies.csv").write_text('movieId,title,genres\n7,"Good, Bad",Drama|War\n')
    clicks = example("movie_clicks")
    ratings, movies = clicks["read"](tmp_path)
    assert [row["history"] for row in clicks["with_histories"](ratings)] == [[], [8], [8], []]
    assert movies == [{"movie": 7, "genres": "Drama|War"}]


def test_both_losses_learn_to_rank():
    ndcg = example("learning_to_rank")["main"]()
    assert ndcg["graded"] > 0.9 and ndcg["lambdarank"] > 0.9


def test_a_warm_start_beats_a_cold_one_on_both_tasks():
    results = example("two_tasks")["main"]()
    for key in ("click/auc", "buy/auc"):
        assert results["warm"][key] > max(0.75, results["cold"][key] + 0.03)


def test_the_readme_lists_every_example():
    readme = (EXAMPLES / "README.md").read_text()
    assert [path.name for path in EXAMPLES.glob("*.py") if f"({path.name})" not in readme] == []
