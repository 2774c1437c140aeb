"""The records that Python and the native driver share. Each is a row of int64 words, in the order given."""

from enum import IntEnum, auto


class Record(IntEnum):
    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[int]) -> int:
        return count


class Status(Record):
    DONE = auto()
    FAILED = auto()  # a check refused the batch; no state has changed
    RESIZED = auto()  # done, and some output's size differs from last time
    MISMATCH = auto()  # the inputs are not of the types that the plan was made for
    TOO_SMALL = auto()  # the buffers must grow first


class Frame(Record):
    """One thread's use of a plan. Tables are an address and a row count; `slots` holds every number."""

    slots = auto()
    inputs = auto()
    num_inputs = auto()
    axes = auto()
    num_axes = auto()
    formulas = auto()
    num_formulas = auto()
    capacities = auto()
    num_capacities = auto()
    output_sizes = auto()
    num_output_sizes = auto()
    jobs = auto()
    num_jobs = auto()
    calls = auto()
    arguments = auto()
    most_arguments = auto()
    array_type = auto()
    tuple_type = auto()
    private_bytes = auto()
    threads = auto()
    pool = auto()
    profile = auto()  # 0, or one cycle count per call
    shared = auto()  # whether the pool takes part in this run
    tasks = auto()
    next_task = 32  # these change often, so they get a cache line of their own
    done_tasks = 33
    failed = 34


FRAME_WORDS = 40


class Input(Record):
    slot = auto()
    kind = auto()
    itemsize = auto()
    ndim = auto()
    flags = auto()


class Axis(Record):
    input = auto()
    axis = auto()
    slot = auto()
    defines = auto()  # else it is checked against the slot
    at_most = auto()


class Formula(Record):
    slot = auto()
    operation = auto()  # a position in OPERATIONS
    left = auto()
    right = auto()


OPERATIONS = ("add", "mul", "floordiv", "min", "max")


class Watched(Record):
    """A size, with its capacity or its value in the last run."""

    slot = auto()
    amount = auto()


class JobRow(Record):
    rows = auto()  # a slot, as is the cost
    cost = auto()
    block_rows = auto()
    row_multiple = auto()
    starts_stage = auto()
    first_call = auto()
    end_call = auto()
    first_task = auto()  # these three are set for each run
    end_task = auto()
    gate = auto()  # how many tasks must be done before the job's stage begins


class CallRow(Record):
    kernel = auto()
    first_argument = auto()
    num_arguments = auto()


class ArgumentRow(Record):
    """slots[base] + slots[offset] + per_row * first row + private * the thread's offset."""

    base = auto()
    offset = auto()
    per_row = auto()
    private = auto()


class Seat(Record):
    """One thread of the pool. Seat 0 is for whichever thread has the pool, and holds its `taken` flag."""

    taken = auto()
    pool = auto()
    number = auto()
    acquire = auto()
    release = auto()
    lock = auto()
    sleeping = auto()
    offered = auto()
    returned = auto()
    frame = auto()


SEAT_WORDS = 16
