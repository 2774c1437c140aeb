"""Training throughput on a GPU: layermodel beside torch.compile with CUDA graphs, and JAX if it is installed.

    python -m benchmarks.gpu [WORKLOAD...] [--batch N] [--bf16]

Each workload runs at its own batch size and at 16,384, each contestant in a process of its own: first on
batches that are on the GPU already, then on NumPy arrays. layermodel takes an array per feature, checks them,
and fetches the loss and scores. The peers take joined arrays, check nothing and do not sum duplicate ids.
"""

import argparse
import itertools
import os
import statistics
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks import peers
from benchmarks.workloads import EPSILON, HEADLINE, LEARNING_RATE, WORKLOADS, make_batches

LARGE_BATCH, BATCHES, SECONDS = 16_384, 8, 0.25


def layermodel_step(w, batches, bf16):
    from layermodel import core, workspace

    with core.DeviceScope(core.DeviceOption(core.CUDA)):
        step, inputs = peers.layer_model_peer(w, batches, True, "layermodel", False, bf16)
    return step, [list(map(workspace.ResidentArray, arrays)) for arrays in inputs], step, inputs


def torch_step(w, batches, bf16, device="cuda"):
    """The whole step is one compiled function. Ids are padded to one length, as CUDA graphs need."""
    import torch

    head, tables, size = peers.torch_head(w).to(device), len(w.rows), len(batches[0].label)
    weights = {name: weight.detach() for name, weight in head.named_parameters()}
    squares = {name: torch.zeros_like(weight) for name, weight in weights.items()}
    table = torch.empty(sum(w.rows), w.dim, device=device).uniform_(-0.01, 0.01)
    table_squares = torch.zeros(len(table), device=device)
    for tensor in (*weights.values(), *squares.values(), table, table_squares):
        torch._dynamo.mark_static_address(tensor)

    def loss_of(weights, pooled, dense, label):
        with torch.autocast(device, torch.bfloat16, enabled=bf16):
            logit = torch.func.functional_call(head, weights, (dense, pooled))
        return torch.nn.functional.binary_cross_entropy_with_logits(logit, label)

    @torch.compile(mode="reduce-overhead", fullgraph=True, dynamic=False)
    def update(dense, ids, bags, real, label):
        if w.ids_per_bag == 1:
            pooled = table[ids].view(tables, size, w.dim).transpose(0, 1)
        else:
            pooled = table.new_zeros(size * tables, w.dim).index_add(0, bags, table[ids] * real)
        (grads, pooled_grad), loss = torch.func.grad_and_value(loss_of, (0, 1))(
            weights, pooled.reshape(size, -1), dense, label
        )
        for name, grad in grads.items():
            squares[name].addcmul_(grad, grad)
            weights[name].sub_(LEARNING_RATE * grad / (squares[name].sqrt() + EPSILON))
        grad = pooled_grad.reshape(-1, w.dim)[bags] * real
        table_squares.index_put_((ids,), grad.square().mean(1), accumulate=True)
        scale = -LEARNING_RATE / (table_squares[ids].sqrt() + EPSILON)
        table.index_put_((ids,), scale[:, None] * grad, accumulate=True)
        return loss

    def step(item):
        torch.compiler.cudagraph_mark_step_begin()
        return update(*item)

    most = max(sum(map(len, b.ids)) for b in batches)

    def feed(b):
        ids = peers.joined(w, b, True)[0]
        bags = np.concatenate([np.repeat(np.arange(size) * tables + t, n) for t, n in enumerate(b.lengths)])
        real = (np.arange(most) < len(ids)).astype(np.float32)[:, None]
        # Padding repeats real ids with no weight, so that its atomic additions do not all meet in one row.
        return b.dense, np.resize(ids, most), np.resize(bags, most).astype(np.int32), real, b.label

    def upload(arrays):
        return [torch.from_numpy(array).to(device, non_blocking=True) for array in arrays]

    inputs = [feed(b) for b in batches]
    return step, list(map(upload, inputs)), lambda arrays: step(upload(arrays)), inputs


def jax_step(w, batches, bf16):
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    if jax.default_backend() != "gpu":
        raise RuntimeError("This JAX has no GPU build.")
    jax.config.update("jax_default_matmul_precision", "highest")  # or float32 products would be TF32
    step, inputs = peers.jax_peer(w, batches, bf16, waits=False)
    return step, inputs, lambda arrays: step(jax.device_put(arrays)), jax.device_get(inputs)


CONTESTANTS = {"layermodel": layermodel_step, "torch.compile": torch_step, "jax": jax_step}


def measure(contestant, workload, size, bf16, profile, all_ready, gpu):
    """Milliseconds per step, on batches that are on the GPU and on NumPy arrays."""
    try:
        w = WORKLOADS[workload]
        step, inputs, *from_numpy = CONTESTANTS[contestant](w, make_batches(w, BATCHES, size), bf16)
        seconds_per_step(step, inputs)
    finally:
        all_ready.wait()
    with gpu:
        times = []
        for run in ((step, inputs), from_numpy):
            seconds_per_step(*run)
            rounds, end = [], time.perf_counter() + SECONDS
            while time.perf_counter() < end or len(rounds) < 3:
                rounds.append(seconds_per_step(*run))
            times.append(1e3 * statistics.median(rounds))
        if profile:
            write_timeline(step, inputs, profile / f"{workload}-{size}-{contestant}.txt")
    return times


def seconds_per_step(step, inputs):
    """Until the GPU is idle, since a step may return before its work is done."""
    import torch

    start = time.perf_counter()
    for item in inputs * 2:
        result = step(item)
    if hasattr(result, "block_until_ready"):
        result.block_until_ready()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / (2 * len(inputs))


def write_timeline(step, inputs, path):
    """The start and length, in microseconds, of each kernel and copy of the last two steps."""
    import torch

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        for item in inputs[:4]:
            step(item)
        torch.cuda.synchronize()
    events = [e for e in profiler.events() if e.device_type == torch.autograd.DeviceType.CUDA]
    events = sorted(events, key=lambda event: event.time_range.start)[len(events) // 2 :]
    spans = [
        (e.time_range.start - events[0].time_range.start, e.time_range.elapsed_us(), e.name) for e in events
    ]
    path.write_text("".join(f"{start:8.1f} {length:7.1f}  {name[:90]}\n" for start, length, name in spans))


def measure_all(contests, args):
    """Contestants compile side by side, and then have the machine to themselves, one after another."""
    context, times = get_context("spawn"), {}
    with context.Manager() as manager:
        for group in itertools.batched(contests, args.jobs):
            turns = manager.Barrier(len(group)), manager.Lock()
            with ProcessPoolExecutor(len(group), context) as pool:
                futures = [
                    pool.submit(measure, *contest, args.bf16, args.profile, *turns) for contest in group
                ]
            for contest, future in zip(group, futures):
                if error := future.exception():
                    print(*contest, "failed:", *traceback.format_exception(error), file=sys.stderr)
                else:
                    times[contest] = future.result()
    return times


def main():
    import torch

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=HEADLINE, metavar="WORKLOAD")
    parser.add_argument("--batch", type=int)
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--only", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    parser.add_argument("--jobs", type=int, default=8, help="contestants that share the GPU's memory at once")
    parser.add_argument("--profile", type=Path, metavar="DIR", help="write each one's kernel timeline there")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"Unknown workloads {sorted(unknown)}. Choose from: {', '.join(WORKLOADS)}.")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device.")
    names = [name for name in args.only if name != "jax" or find_spec("jax")]
    ours = [name for name in names if name.startswith("layermodel")]
    sized = [
        (w, size)
        for w in args.workloads
        for size in ([args.batch] if args.batch else (WORKLOADS[w].batch, LARGE_BATCH))
    ]
    sized = list(dict.fromkeys(sized))
    if ("dlrm", LARGE_BATCH) in sized:  # the same model and batch
        sized = [pair for pair in sized if pair != ("dlrm-128", LARGE_BATCH)]
    times = measure_all([(name, *pair) for pair in sized for name in names], args)
    precision = "bfloat16" if args.bf16 else "float32"
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {precision}.")
    for column, source in enumerate(["batches on the GPU", "NumPy batches"]):
        print(f"\nMilliseconds per step on {source}, and times the faster peer.\n")
        print("| workload | batch |", " | ".join(names), "|\n" + "|---" * (len(names) + 2) + "|")
        for pair in sized:
            found = {name: times[name, *pair][column] for name in names if (name, *pair) in times}
            best = min((ms for name, ms in found.items() if name not in ours), default=None)
            cells = [f"{found[name]:.3f}" if name in found else "failed" for name in names]
            for i, name in enumerate(names):
                cells[i] += (
                    f" (**{best / found[name]:.2f}**)" if best and name in ours and name in found else ""
                )
            print(f"| `{pair[0]}` | {pair[1]:,} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
