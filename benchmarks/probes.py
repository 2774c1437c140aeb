"""The measurements of `benchmarks.limits` that each need a new process. Prints one line of JSON."""

import json
import os
import resource
import statistics
import sys
import time
import tracemalloc
import zlib
from dataclasses import replace

import layermodel
from benchmarks.peers import layer_model, leaves
from benchmarks.sweep.nets import initialised
from benchmarks.workloads import WORKLOADS, make_batches, seconds_per_call


def _stepper(workload, batches):
    """A function that trains on one batch, from seeded initial values, and the batches as it takes them."""
    net, workspace = initialised(layer_model(workload, "layermodel")), layermodel.workspace
    blobs, inputs = net.input_record().field_blobs(), [[*leaves(workload, b), b.label] for b in batches]

    def feed(arrays):
        for blob, array in zip(blobs, arrays):
            workspace.FeedBlob(blob, array)

    def step(arrays):
        feed(arrays)
        workspace.RunNet(net)

    feed(inputs[0])
    workspace.CreateNet(net, keep=[])
    return step, inputs


def _blobs():
    workspace = layermodel.workspace.current()
    return {name: workspace.view_blob(name) for name in workspace.blob_names()}


def table_step(rows):
    few, many = (replace(WORKLOADS["small"], rows=(count,) * 2, batch=2048) for count in (10_000, rows))
    step, inputs = _stepper(many, make_batches(few, 64) + make_batches(many, 64))
    step(inputs[0])
    tracemalloc.start()
    for batch in inputs:
        step(batch)
    allocated = tracemalloc.get_traced_memory()[1] / (rows * many.dim * 4)
    tracemalloc.stop()
    same_ids, all_ids = (seconds_per_call(step, part, 1) for part in (inputs[:64], inputs[64:]))
    return {"same_ids": same_ids, "all_ids": all_ids, "allocated": allocated}


def peak_memory(name):
    step, inputs = _stepper(WORKLOADS[name], make_batches(WORKLOADS[name], 8))
    for batch in inputs * 3:
        step(batch)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"peak": peak, "model": sum(array.nbytes for array in _blobs().values())}


def build_and_compile(features):
    def run(count):
        workload = replace(WORKLOADS["small"], rows=(1000,) * count)
        (batch,), workspace = make_batches(workload, 1), layermodel.workspace
        workspace.ResetWorkspace()
        times = [time.perf_counter()]
        model = layer_model(workload, "layermodel")
        init_net, net = layermodel.instantiator.generate_training_nets(model)
        times.append(time.perf_counter())
        workspace.RunNetOnce(init_net)
        times.append(time.perf_counter())
        layermodel.schema.FeedRecord(net.input_record(), [*leaves(workload, batch), batch.label])
        workspace.CreateNet(net, keep=[])
        workspace.RunNet(net)
        times.append(time.perf_counter())
        stages = "layers and nets", "initial values", "compiling and the first step"
        return {stage: end - start for stage, start, end in zip(stages, times, times[1:])}

    run(3)  # imports and the kernels that all sizes share would hide how the rest grows
    return run(features)


def first_step(model, file):
    """The time of day at which the first step had been made."""

    class Stop(layermodel.training.Callback):
        def on_progress(self, progress):
            self.stepped, progress.stopped = time.time(), True

    layermodel.Ranker(model, label="click", callbacks=[stop := Stop()]).fit(file)
    return stop.stepped


def steps(name):
    workload = WORKLOADS[name]
    step, inputs = _stepper(workload, make_batches(workload, 16))
    for batch in inputs:
        step(batch)
    checksums = {name: zlib.crc32(array) for name, array in _blobs().items()}
    times, deadline = [], time.perf_counter() + 3
    while (start := time.perf_counter()) < deadline:
        step(inputs[len(times) % len(inputs)])
        times.append(time.perf_counter() - start)
    before = time.process_time()
    time.sleep(1)
    idle = time.process_time() - before
    return {
        "checksums": checksums,
        "median": statistics.median(times),
        "mean": statistics.mean(times),
        "idle": idle,
    }


def threads_on_one_core():
    from layermodel.runtime.cpu.threads import thread_count

    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    return thread_count()


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
