"""Test AUC on the demo's click log, trained in float32 and in bfloat16.

python -m benchmarks.precision
"""

import statistics

from layermodel import Ranker
from layermodel.cli.demo import click_log

ROWS, SEEDS = 100_000, range(3)


def main():
    log, _ = click_log(ROWS)
    train, test = log[: ROWS * 9 // 10], log[ROWS * 9 // 10 :]
    print("| model | float32 | bfloat16 | difference |\n|---|---|---|---|")
    for model in ("dlrm", "deepfm", "dcn"):
        full, half = (
            statistics.mean(
                Ranker(model, label="click", precision=precision, seed=seed).fit(train).evaluate(test)["auc"]
                for seed in SEEDS
            )
            for precision in ("float32", "bfloat16")
        )
        print(f"| `{model}` | {full:.4f} | {half:.4f} | {half - full:+.4f} |", flush=True)


if __name__ == "__main__":
    main()
