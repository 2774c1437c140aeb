"""Fuzzes one parser with Atheris, for so many seconds of CPU: python -m tests.fuzz TARGET [SECONDS]

Prints each distinct fault with the bytes that `targets.py` needs to repeat it, and goes on. For Linux.
"""

import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from importlib import import_module
from inspect import isfunction
from pathlib import Path

import atheris

from layermodel.errors import LayerModelError
from layermodel.runtime import footprint
from tests.fuzz.targets import TARGETS

# Only the parsers report their coverage: instrumenting all of layermodel takes longer than a run.
PARSERS = """core.wire core.fields.serialization data.readers.libsvm data.specs interop.caffe2.minidb
interop.tensorflow.variables serving.init_nets serving.saved_model serving.storage serving.tensor_file"""
MEMORY, SECONDS_EACH = 1 << 30, 10


class Hang(BaseException):
    pass


def hang(*_):
    raise Hang


def instrument(module):
    owned = [x for x in vars(module).values() if getattr(x, "__module__", None) == module.__name__]
    for item in owned:
        for function in vars(item).values() if isinstance(item, type) else [item]:
            if isfunction(function):
                atheris.instrument_func(function)


def main(name, seconds="60"):
    os.environ.setdefault("LAYERMODEL_EXECUTOR", "array")  # compiling each net would leave time for few
    for module in PARSERS.split():
        instrument(import_module(f"layermodel.{module}"))
    target, faults, counts = TARGETS[name], set(), {"ran": 0, "refused": 0, "failed": 0}
    deadline = time.process_time() + float(seconds)

    def run(data):
        try:
            signal.setitimer(signal.ITIMER_PROF, SECONDS_EACH)
            with tempfile.TemporaryDirectory() as folder:
                target(data, Path(folder))
            counts["ran"] += 1
        except LayerModelError:
            counts["refused"] += 1
        except (Exception, Hang) as error:
            counts["failed"] += 1
            frames = traceback.extract_tb(error.__traceback__)
            places = [
                f"{Path(f.filename).name}:{f.lineno}" for f in frames if "site-packages" not in f.filename
            ]
            if (fault := (type(error), places[-1])) not in faults:
                faults.add(fault)
                print(name, data.hex(), f"{error!r:.160}", *places[-4:], flush=True)
        if time.process_time() > deadline:
            print(name, counts, flush=True)
            os._exit(bool(faults))

    def mutated(data, most, seed):
        """Left alone, libFuzzer spends its first minutes on inputs too short to hold an edit."""
        rng = random.Random(seed)
        return atheris.Mutate(data, most) if seed % 3 == 0 else rng.randbytes(rng.randint(4, 12))

    # As on a small machine: a net that needs more must be refused before it allocates.
    footprint.memory_limit = lambda: MEMORY
    resource.setrlimit(resource.RLIMIT_DATA, (3 * MEMORY, 3 * MEMORY))
    signal.signal(signal.SIGPROF, hang)
    warnings.simplefilter("ignore")
    options = ["-max_len=24", "-len_control=0", "-verbosity=0", "-rss_limit_mb=4096"]
    atheris.Setup([sys.argv[0], *options], run, custom_mutator=mutated)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
