"""A fuzzer's bytes, read as edits to a valid file. Most raw bytes would get no further than its framing."""

import copy
import math

WHOLE = [0, 1, -1, 2, 3, -2, 4, 7, 16, 255, 65536, 2**31 - 1, -(2**31), 2**40, 2**62, 2**63 - 1, -(2**63)]
REAL = [0.0, 1.0, -1.0, 0.5, 1e-45, 3e38, math.inf, math.nan]
TEXT = ["", "a:b", "..", "%", "\0", "é", "x" * 300]
JSON = [
    None,
    True,
    [],
    {},
    [[]],
    [None],
    [0],
    [-1],
    [2**40],
    [2**20, 2**20],
    [1] * 70,
    [""],
    10**400,
    "\ud800",
]


class Choices:
    """Each choice uses up bytes. Once they run out, it is the first option."""

    def __init__(self, data):
        self._data = list(reversed(data))

    def __bool__(self):
        return bool(self._data)

    def pick(self, options):
        number = 0
        for _ in range(1 + (len(options) > 256) + (len(options) > 65536)):
            number = 256 * number + (self._data.pop() if self._data else 0)
        return options[number % len(options)]


def edited_bytes(data, choices):
    data = bytearray(data)
    while choices and data:
        at, byte = choices.pick(range(len(data))), choices.pick(range(256))
        removed, added = choices.pick([(1, 1), (1, 1), (1, 1), (0, 1), (1, 0), (4, 4), (1, 9), (byte, 0)])
        data[at : at + removed] = bytes([byte]) * added
    return bytes(data)


def edit_json(tree, choices):
    """Remove values, or put odd ones or others of the tree in their place."""
    while choices and (places := list(_json_places(tree))):
        owner, key = choices.pick(places)
        others = [container[name] for container, name in places]
        if (values := choices.pick([WHOLE + REAL, TEXT + JSON, others, None])) is None:
            del owner[key]
        else:
            owner[key] = copy.deepcopy(choices.pick(values))


def _json_places(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ():
        yield tree, key
        yield from _json_places(tree[key])


def edit_message(message, choices, words=()):
    """The same for a protobuf message. `words` are further texts to try."""
    while choices:
        parts = list(_messages(message))
        owner = choices.pick(parts)
        fields = choices.pick([[field for field, _ in owner.ListFields()]] * 3 + [[]])
        field = choices.pick(fields or list(owner.DESCRIPTOR.fields))
        action, value = choices.pick(["set", "set", "add", "remove"]), getattr(owner, field.name)
        repeated = hasattr(value, "append")
        if field.message_type:
            options = [part for part in parts if part.DESCRIPTOR is field.message_type]
            new = copy.deepcopy(choices.pick(options)) if options else None
        else:
            new = _scalar(field, parts, words, choices)
        if repeated:
            at = choices.pick(range(min(len(value), 256) or 1))
            del value[at : at + (action != "add")]
            if action != "remove" and new is not None:
                value.insert(at, new)
        elif action == "remove" or new is None:
            owner.ClearField(field.name)
        elif field.message_type:
            value.CopyFrom(new)
        else:
            setattr(owner, field.name, new)


def _messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for item in value if hasattr(value, "append") else [value]:
                yield from _messages(item)


def _scalar(field, parts, words, choices):
    if field.type in (field.TYPE_STRING, field.TYPE_BYTES):
        names = [name for part in parts for name in getattr(part, "output", ())]
        text = choices.pick(choices.pick([names or TEXT, words or TEXT, TEXT]))
        return text if field.type == field.TYPE_STRING else text.encode()
    if field.enum_type:
        return choices.pick(field.enum_type.values).number
    ranges = {
        field.CPPTYPE_INT32: range(-(2**31), 2**31),
        field.CPPTYPE_INT64: range(-(2**63), 2**63),
        field.CPPTYPE_UINT32: range(2**32),
        field.CPPTYPE_UINT64: range(2**64),
    }
    if field.cpp_type in ranges:
        return choices.pick([number for number in WHOLE if number in ranges[field.cpp_type]])
    return choices.pick([False, True] if field.type == field.TYPE_BOOL else REAL)
