"""The split finder: single searches, partitions that carry a whole tree, and their results."""
