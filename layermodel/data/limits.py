"""Input past these limits is refused as soon as it is met."""

MAX_COLUMNS = 4096
MAX_LINE = 1 << 20  # characters
MAX_LIST = 1 << 16  # items in one list or vector
MAX_CLASSES = 1000
MAX_ROWS = (1 << 31) - 1  # table rows of all features together, so that an id fits in int32
