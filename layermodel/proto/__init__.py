"""Protobuf definitions, and their compiled descriptors."""

from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


def message_classes(name: str) -> dict[str, Any]:
    """The classes of `<name>.proto`. A pool of their own keeps them apart from another library's."""
    descriptors = descriptor_pb2.FileDescriptorSet.FromString(
        (files(__name__) / f"{name}.binpb").read_bytes()
    )
    classes = message_factory.GetMessages(descriptors.file, pool=descriptor_pool.DescriptorPool())
    return {cls.DESCRIPTOR.name: cls for cls in classes.values()}
