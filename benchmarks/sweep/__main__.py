"""Times each part of layermodel beside its peers, small and large, and prints the ratios.

    python -m benchmarks.sweep [-k SUBSTRING ...] [--seconds S] [--json FILE] [--one-thread]

A net is timed only once it agrees with the array executor. Peers are compared with layermodel too.
On a busy machine use --one-thread: PyTorch's threads wait for each other there, which inflates the ratios.
"""

import argparse
import json
import os
import statistics
import sys
import time
from collections import Counter
from importlib import import_module
from pathlib import Path

AREAS = ("zoo", "optimizers", "pooling", "losses", "metrics", "readers", "storage", "interfaces")
THREAD_COUNTS = ("LAYERMODEL_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS")
COLUMNS = ("case", "fastest peer", "its ms", "layermodel ms", "ratio", "all blobs kept", "not compiled")


def cpu_time():
    """Of this process and of the children that it has waited for."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def measure(make_contest, seconds, clock):
    from benchmarks.sweep.contest import seconds_per_call

    def milliseconds(call):
        return 1e3 * seconds_per_call(call, seconds, clock)

    contest = make_contest()
    ours, peers = milliseconds(contest.ours), {name: milliseconds(c) for name, c in contest.peers.items()}
    return {
        "ms": ours,
        "peers_ms": peers,
        "ratio": min(peers.values()) / ours,
        "all_kept_ms": contest.all_kept and milliseconds(contest.all_kept),
        "uncompiled": dict(Counter(contest.uncompiled)),
    }


def cells(result):
    if "error" in result:
        return [""] * 5 + [f"FAILED. {result['error']}"]
    peer, best = min(result["peers_ms"].items(), key=lambda item: item[1])
    kept = result["all_kept_ms"]
    return [
        peer,
        f"{best:.4g}",
        f"{result['ms']:.4g}",
        f"{result['ratio']:.2f}",
        f"{kept:.4g} ({best / kept:.2f})" if kept else "",
        ", ".join(name + f" x{count}" * (count > 1) for name, count in result["uncompiled"].items()),
    ]


def print_row(name, *rest):
    widths = (12, 8, 13, 6, 16, 0)
    print(f"| {name:48} |", " | ".join(map(str.rjust, rest, widths)), "|", flush=True)


def summarise(results):
    timed = {name: result for name, result in results.items() if "ratio" in result}
    print()
    for area in [*dict.fromkeys(name.split("/")[0] for name in timed), *[""] * bool(timed)]:
        ratios = {name: result["ratio"] for name, result in timed.items() if name.startswith(area)}
        worst, mean = min(ratios, key=ratios.get), statistics.geometric_mean(ratios.values())
        print(f"{area or 'all':10} {len(ratios):3} cases, geometric mean {mean:5.2f},", end=" ")
        print(f"worst {ratios[worst]:.2f} ({worst})")
    if kept := [r["ratio"] * r["ms"] / r["all_kept_ms"] for r in timed.values() if r["all_kept_ms"]]:
        print(
            f"With every blob kept: {len(kept)} cases, geometric mean {statistics.geometric_mean(kept):.2f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-k", action="append", metavar="SUBSTRING", help="only cases whose name holds it")
    parser.add_argument("--seconds", type=float, default=0.05, help="for each contestant of each case")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write all figures here")
    parser.add_argument(
        "--one-thread", action="store_true", help="CPU time on one thread, for a busy machine"
    )
    args = parser.parse_args()
    # Libraries read these as they load, so nothing imports NumPy before here.
    for name in [name for name in os.environ if name.startswith("OPENBLAS_")]:
        del os.environ[name]
    os.environ.update(dict.fromkeys(THREAD_COUNTS if args.one_thread else (), "1"))
    cases = {
        f"{area}/{name}": make_contest
        for area in AREAS
        for name, make_contest in import_module(f"benchmarks.sweep.{area}").cases()
        if any(part in f"{area}/{name}" for part in args.k or [""])
    }
    if not cases:
        parser.error(f"No case's name holds {' or '.join(args.k)}. Names start with: {', '.join(AREAS)}.")
    print_row(*COLUMNS)
    print("|---|" + "---:|" * (len(COLUMNS) - 2) + "---|")
    results = {}
    for name, make_contest in cases.items():
        start = time.perf_counter()
        try:
            results[name] = measure(
                make_contest, args.seconds, cpu_time if args.one_thread else time.perf_counter
            )
        except Exception as error:
            if len(cases) == 1:
                raise
            results[name] = {"error": f"{type(error).__name__}: {error}".splitlines()[0][:200]}
        results[name]["whole_case_s"] = time.perf_counter() - start
        print_row(name, *cells(results[name]))
    summarise(results)
    if args.json:
        args.json.write_text(json.dumps(results, indent=1))
    if failed := [name for name, result in results.items() if "error" in result]:
        sys.exit(f"Failed, and left out of the means: {', '.join(failed)}. Run one alone for its traceback.")


if __name__ == "__main__":
    main()
