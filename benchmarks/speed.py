"""Times layermodel beside the peers, in one run, and prints the ratios.

    python -m benchmarks.speed train [WORKLOAD ...] [--bf16] [--keep-all]
    python -m benchmarks.speed predict [WORKLOAD ...] --batch 256

Each contestant runs in a process of its own, in turn, and keeps its best median over the rounds.
"""

import argparse
import ctypes
import json
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, replace

from benchmarks.checking import difference_from_array_executor
from benchmarks.workloads import HEADLINE, WORKLOADS
from layermodel.runtime.cpu.codegen import jit
from layermodel.runtime.cpu.codegen.builder import FLOAT, Code
from layermodel.runtime.cpu.codegen.target import target
from layermodel.runtime.cpu.threads import thread_count

PEERS = {"train": ["torch", "fbgemm", "fbgemm-compile", "jax"], "predict": ["onnxruntime", "fbgemm"]}
# Loss, and movement of the touched rows. Adagrad's first steps are nearly the sign of the gradient, so they
# magnify rounding wherever a gradient is close to zero.
TOLERANCES = {"float32": (1e-4, 2e-2), "bfloat16": (1e-2, 5e-1)}


@dataclass(frozen=True)
class MultiplyAdds:
    """Independent multiply-adds on registers alone: no matrix product can be faster."""

    chains: int = 12

    def emit(self, module, name):
        code = Code(module, name, 1)
        factor = code.parameters[0].to(FLOAT) * 1e-12
        sums = [code.variable(code.number(i + 1, FLOAT, target().lanes)) for i in range(self.chains)]
        with code.loop(0, code.parameters[0]):
            for total in sums:
                total.set(total.get().intrinsic("fmuladd", factor, factor + 1))
        code.finish(
            (sum(total.get() for total in sums) > code.lane_numbers(target().lanes, FLOAT)).any().to("int64")
        )


def peak_flops(steps=10_000_000):
    kernel = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(*jit.addresses([MultiplyAdds()]))
    times = []
    for _ in range(10):
        start = time.perf_counter()
        kernel(steps)
        times.append(time.perf_counter() - start)
    return 2 * MultiplyAdds.chains * target().lanes * steps * thread_count() / min(times)


def milliseconds(job, workload, contestant, batch, python):
    """None if the contestant cannot run this workload; FBGEMM, for one, needs widths divisible by 4."""
    name, *flags = contestant.split()
    command = [python, "-m", "benchmarks.peers", job, workload, name, "--batch", str(batch), *flags]
    environment = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode:
        print(f"{contestant} on {workload}: {done.stderr.strip().splitlines()[-1][:200]}", file=sys.stderr)
        return None
    return json.loads(done.stdout.splitlines()[-1])["ms"]


def check(name, batch, precision, keep):
    workload = replace(WORKLOADS[name], batch=batch or WORKLOADS[name].batch)
    errors = difference_from_array_executor(workload, precision, keep)
    print(
        f"{name} {precision}: loss within {errors[0]:.1e}, rows' movement within {errors[1]:.1e}",
        file=sys.stderr,
    )
    if not all(error <= tolerance for error, tolerance in zip(errors, TOLERANCES[precision])):
        raise SystemExit(f"{name} does not match the array executor.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=PEERS)
    parser.add_argument("workloads", nargs="*", default=HEADLINE, help=", ".join(WORKLOADS))
    parser.add_argument("--batch", type=int, default=0)
    parser.add_argument(
        "--bf16", action="store_true", help="also bfloat16, against peers at either precision"
    )
    parser.add_argument("--keep-all", action="store_true", help="also CreateNet with every blob kept")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument(
        "--peers-python", default=sys.executable, help="a Python that has the peers installed"
    )
    args = parser.parse_args()
    ours = {"layermodel": ("float32", ())}
    ours |= {"layermodel-keep-all": ("float32", None)} if args.keep_all else {}
    ours |= {"layermodel --bf16": ("bfloat16", ())} if args.bf16 else {}
    peers = PEERS[args.job] + ["fbgemm-compile --bf16", "jax --bf16"] * args.bf16
    peak, ratios = peak_flops(), {name: [] for name in ours}
    print(f"Milliseconds, and times the fastest peer. Peak: {peak / 1e9:.0f} GFLOP/s in float32.\n")
    print("| workload |", " | ".join([*peers, *ours]), "| share of peak |")
    print("|---" * (len(peers) + len(ours) + 2) + "|")
    for name in args.workloads:
        for precision, keep in ours.values():
            check(name, args.batch, precision, keep)
        best = {}
        for contestant in [*peers, *ours] * args.rounds:
            python = sys.executable if contestant in ours else args.peers_python
            if ms := milliseconds(args.job, name, contestant, args.batch, python):
                best[contestant] = min(ms, best.get(contestant, ms))
        cells = [f"{best[peer]:.3g}" if peer in best else "-" for peer in peers]
        for contestant, (precision, _) in ours.items():
            rivals = [best[p] for p in peers if p in best and (precision == "bfloat16" or "bf16" not in p)]
            ratios[contestant].append(min(rivals) / best[contestant])
            cells.append(f"{best[contestant]:.3g} (**{ratios[contestant][-1]:.2f}**)")
        flops = (
            WORKLOADS[name].train_flops
            * (args.batch or WORKLOADS[name].batch)
            / (1 if args.job == "train" else 3)
        )
        print(
            f"| `{name}` |",
            " | ".join(cells),
            f"| {flops / best['layermodel'] * 1e3 / peak:.0%} |",
            flush=True,
        )
    print()
    for contestant, values in ratios.items():
        print(f"Geometric mean, {contestant}: {statistics.geometric_mean(values):.2f}")


if __name__ == "__main__":
    main()
