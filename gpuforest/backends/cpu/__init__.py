"""The CPU back end: loops compiled by Numba, on plain threads.

`backend.py` implements the protocol. `data` reads and bins a table. A tree is grown by `grow`,
which hands each node to one of the `splitters`. Those and the `finder` are built from the stages in
`split`, as is `boost`. `predict` and `explain` run fitted forests. Timings in comments are of whole
fits or predictions on one core of a Zen 3, unless they say otherwise.

It may import `core`, `model`, `backends.binning`, `backends.boosting`, `backends.cuda`,
`backends.leaf_targets`, `backends.protocol` and `backends.sampling`.
"""
