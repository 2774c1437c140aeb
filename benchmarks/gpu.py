"""Training throughput on a GPU: layermodel beside torch.compile with CUDA graphs, and JAX if it is installed.

    python -m benchmarks.gpu [WORKLOAD...] [--batch N] [--bf16]

Each workload runs at its own batch size and at 16,384, each contestant in a process of its own. The peers
find their batches on the GPU already, check nothing and do not sum duplicate ids. layermodel's time includes
feeding NumPy arrays and fetching the loss.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context

import numpy as np

from benchmarks import peers
from benchmarks.workloads import EPSILON, HEADLINE, LEARNING_RATE, WORKLOADS, make_batches

LARGE_BATCH, SECONDS = 16_384, 3


def layermodel_step(w, batches, bf16):
    from layermodel import core

    with core.DeviceScope(core.DeviceOption(core.CUDA)):
        return peers.layer_model_peer(w, batches, True, "layermodel", False, bf16)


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
        arrays = b.dense, np.resize(ids, most), np.resize(bags, most), real, b.label
        return [torch.from_numpy(array).to(device) for array in arrays]

    return step, [feed(b) for b in batches]


def jax_step(w, batches, bf16):
    import jax

    if jax.default_backend() != "gpu":
        return None
    jax.config.update("jax_default_matmul_precision", "highest")  # or float32 products would be TF32
    return peers.jax_peer(w, batches, bf16)


CONTESTANTS = {"layermodel": layermodel_step, "torch.compile": torch_step, "jax": jax_step}


def examples_per_second(contestant, workload, size, bf16):
    """Over all steps and until the GPU is idle, since a step may return before its work is done."""
    import torch

    w = WORKLOADS[workload]
    prepared = CONTESTANTS[contestant](w, make_batches(w, 16, size), bf16)
    if prepared is None:
        return None
    step, inputs = prepared
    for item in inputs * 2:
        step(item)
    torch.cuda.synchronize()
    start, steps = time.perf_counter(), 0
    while time.perf_counter() < start + SECONDS:
        for item in inputs:
            step(item)
        steps += len(inputs)
    torch.cuda.synchronize()
    return steps * size / (time.perf_counter() - start)


def main():
    import torch

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=HEADLINE, metavar="WORKLOAD")
    parser.add_argument("--batch", type=int)
    parser.add_argument("--bf16", action="store_true")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"Unknown workloads {sorted(unknown)}. Choose from: {', '.join(WORKLOADS)}.")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device.")
    names = [name for name in CONTESTANTS if name != "jax" or find_spec("jax")]
    precision = "bfloat16" if args.bf16 else "float32"
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {precision}; examples per second")
    print(f"{'workload':10}{'batch':>8}", *(f"{name:>15}" for name in [*names, "to best peer"]))
    for workload in args.workloads:
        for size in [args.batch] if args.batch else dict.fromkeys([WORKLOADS[workload].batch, LARGE_BATCH]):
            rates = []
            for name in names:
                with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                    rates.append(pool.submit(examples_per_second, name, workload, size, args.bf16).result())
            cells = [f"{rate:15,.0f}" if rate else f"{'no GPU build':>15}" for rate in rates]
            print(
                f"{workload:10}{size:8}",
                *cells,
                f"{rates[0] / max(filter(None, rates[1:])):14.2f}x",
                flush=True,
            )


if __name__ == "__main__":
    main()
