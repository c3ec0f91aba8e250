"""The self-check behind `python -m gpuforest check`."""
