"""The split finder: single searches, partitions that carry a whole tree, and their results.

It may import `core`, `model`, `backends` and `tables`.
"""
