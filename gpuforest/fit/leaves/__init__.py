"""What the host adds to grown trees: the leaf values of medians and of several outputs, and each
leaf's training targets, which are kept for quantiles.

It may import `core`, `model`, `backends`, `fit.fitted`, `fit.job` and `fit.parameters`.
"""
