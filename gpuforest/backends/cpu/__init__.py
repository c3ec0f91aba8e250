"""The CPU back end: loops compiled by Numba, on plain threads.

A node is split in stages, each of which knows one thing:

    histogram, ranks      how the table is stored: they turn a node's rows into sums by bin or code
    candidates, classes   which cuts are tried: they list the sums on the left of each
    split, criteria       how a cut is scored, and which wins
    monotonic             which cuts are allowed, under constraints
    node_search           which features a node tries
    partition             how the rows move, and how a split is written into the tree

A *splitter* (splitters.py) takes a node through those stages, grow.py takes a tree through its
nodes, and trees.py shares trees among threads. The split finder (held.py) runs the same stages.

Loops are compiled for each `kind` of statistic (statistics.py) and each criterion (criteria.py).
Figures in comments are of whole fits or predictions on one core of a Zen 3.
"""
