"""Passes from a traced graph to one that an executor runs."""
