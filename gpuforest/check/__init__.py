"""The self-check behind `python -m gpuforest check`.

It may import `core`, `backends`, `tables` and `estimators`.
"""
