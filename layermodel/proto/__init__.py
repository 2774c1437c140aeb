"""Protobuf definitions, and their compiled descriptors."""
