"""What a tree's leaves hold: means, medians or class probabilities.

It may import `core` and `model.nodes`.
"""
