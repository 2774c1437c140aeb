"""Single-threaded processes on loopback against one: time per step, and the tables' memory on each.

python -m benchmarks.distributed [WORKLOAD] [--processes 2] [--steps 100] [--rounds 3]

All train through `Trainer.fit` on the same global batches. The targets, for two processes on `dlrm`, are 1.6
times the speed of one, and under 60 % of the tables' memory on each.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import numpy as np

from benchmarks.peers import layer_model, leaves
from benchmarks.workloads import WORKLOADS, make_batches

LEAST_SPEED_UP, MOST_MEMORY = 1.6, 0.6


def train(args):
    if args.processes > 1:
        import torch.distributed

        torch.distributed.init_process_group(
            "gloo", args.store, timedelta(minutes=10), args.processes, args.rank
        )
    from layermodel import Trainer
    from layermodel.training import Callback

    class Clock(Callback):
        """Each epoch ends in a check. The first epoch compiles and touches the tables' pages."""

        marks = []

        def on_check(self, progress, check):
            self.marks.append((time.perf_counter(), time.process_time()))

    workload = WORKLOADS[args.workload]
    model = layer_model(workload, "layermodel")
    (batch,) = make_batches(workload, 1, workload.batch * args.steps)
    rows = dict(zip(model.input_feature_schema.field_names(), leaves(workload, batch)), label=batch.label)
    trainer = Trainer(model)
    progress = trainer.fit(
        rows, epochs=4, batch_size=workload.batch, check_every=args.steps, callbacks=[Clock()]
    )
    wall, cpu = np.median(np.diff(Clock.marks, axis=0), 0) / args.steps * 1e3
    tables = sum(array.nbytes for name, array in trainer.parameters.items() if "sparse_lookup" in name)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(
        json.dumps(
            {"ms": wall, "cpu": cpu, "tables": tables, "peak": peak, "loss": progress.checks[0].train_loss}
        )
    )
    if args.processes > 1:
        torch.distributed.destroy_process_group()


def measure(args, processes):
    """One result per process."""
    threads = dict.fromkeys(["LAYERMODEL_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
    environment = os.environ | threads | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "benchmarks.distributed", args.workload, f"--steps={args.steps}"]
        command += [f"--processes={processes}", f"--store={Path(folder, 'store').as_uri()}"]
        started = [
            subprocess.Popen([*command, f"--rank={rank}"], env=environment, stdout=subprocess.PIPE)
            for rank in range(processes)
        ]
        outputs = [process.communicate()[0] for process in started]
    if any(process.returncode for process in started):
        raise SystemExit(f"The run on {processes} processes failed.")
    return [json.loads(output) for output in outputs]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workload", nargs="?", default="dlrm", choices=WORKLOADS)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--steps", type=int, default=100, help="per epoch; three epochs are timed")
    parser.add_argument("--rounds", type=int, default=1, help="the fastest counts")
    parser.add_argument("--rank", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--store", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.store:
        return train(args)
    rounds = [(measure(args, 1), measure(args, args.processes)) for _ in range(args.rounds)]
    (one,), several = (min(runs, key=lambda run: run[0]["ms"]) for runs in zip(*rounds))
    print("| process | ms per step | CPU ms per step | tables, MB | peak memory, MB | first epoch's loss |")
    print("|---" * 6 + "|")
    for name, x in [("alone", one), *((f"{i} of {len(several)}", x) for i, x in enumerate(several))]:
        megabytes = f"{x['tables'] / 1e6:,.0f} | {x['peak'] / 1e6:,.0f}"
        print(f"| {name} | {x['ms']:.2f} | {x['cpu']:.2f} | {megabytes} | {x['loss']:.6f} |")
    speed_up, share = one["ms"] / several[0]["ms"], max(x["tables"] for x in several) / one["tables"]
    print(f"\n{speed_up:.2f} times as fast; at most {share:.0%} of the tables' memory on a process.")
    if abs(several[0]["loss"] - one["loss"]) > 1e-3:
        raise SystemExit("The losses differ.")
    if (args.workload, args.processes) == ("dlrm", 2) and (speed_up < LEAST_SPEED_UP or share >= MOST_MEMORY):
        raise SystemExit("A target was missed.")


if __name__ == "__main__":
    main()
