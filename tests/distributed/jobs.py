"""Starts processes on loopback, joined through a file, and runs the functions of `workers` in them."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
LOOPBACK = {"GLOO_SOCKET_IFNAME": INTERFACE, "NCCL_SOCKET_IFNAME": INTERFACE, "LAYERMODEL_THREADS": "1"}


def launch(task, processes, folder, **environment):
    """Each process's exit status and output. All are ended if one outlasts the limit."""
    store = folder / f"store-{task}-{processes}"
    commands = [
        [sys.executable, "-m", "tests.distributed.workers", task, str(rank), str(processes), store, folder]
        for rank in range(processes)
    ]
    logs = [store.with_name(f"{store.name}-{rank}.log") for rank in range(processes)]
    started = []
    try:
        for command, log in zip(commands, logs):
            with log.open("w") as file:
                variables = os.environ | LOOPBACK | environment
                started.append(subprocess.Popen(command, cwd=ROOT, env=variables, stdout=file, stderr=file))
        return [(process.wait(300), log.read_text()) for process, log in zip(started, logs)]
    finally:
        for process in started:
            process.kill()
            process.wait()
