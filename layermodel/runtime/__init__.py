"""Executors, and `Program`, the one way to run a net."""
