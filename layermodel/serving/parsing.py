"""Protobuf messages from bytes that may be damaged."""

from google.protobuf.message import DecodeError

from layermodel.core.wire import Message
from layermodel.errors import FormatError


def parsed(kind: Message, data: bytes, source: object) -> Message:
    """A message of the given class. `source` names the bytes in the error."""
    try:
        message = kind.FromString(data)
        if _names_are_text(message):
            return message
    except (DecodeError, UnicodeDecodeError):
        pass
    raise FormatError(f"{source} is no {kind.DESCRIPTOR.name}: it is truncated, altered or of another kind.")


def _names_are_text(message: Message) -> bool:
    """protobuf hands over a string that is not UTF-8 as bytes, which would fail far from here."""
    for field, value in message.ListFields():
        if field.type == field.TYPE_STRING:
            if isinstance(value, bytes) or any(isinstance(item, bytes) for item in value):
                return False
        elif field.type == field.TYPE_MESSAGE:
            items = [value] if hasattr(value, "ListFields") else value
            if not all(map(_names_are_text, items)):
                return False
    return True
