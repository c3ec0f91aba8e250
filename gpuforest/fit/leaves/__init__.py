"""What the host adds to grown trees: the values of medians and several outputs, and kept targets.

It may import `core`, `model`, `backends`, `fit.fitted`, `fit.job` and `fit.parameters`.
"""
