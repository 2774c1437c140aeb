"""Times each part of layermodel beside its peers, small and large. Run `python -m benchmarks.sweep`."""
