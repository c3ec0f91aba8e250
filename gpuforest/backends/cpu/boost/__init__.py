"""Gradient boosting on the CPU. docs/architecture.md states the arithmetic that it follows.

`booster.py` implements the protocol, and `rounds.py` grows whole rounds in one compiled call. A
tree is a sequence of *steps*, such as a pass over the rows or the search of two siblings. One
thread leads, and divides each step into tasks for a team: see `team.py` and `steps.py`.

Rows are numbered by their index among the job's training rows. A *gradient* here is the negative
gradient of the loss, so that a leaf's step is its sum of gradients over its sum of hessians.

It may import `core`, `model`, `backends.boosting`, `backends.cpu.data`, `backends.cpu.predict`,
`backends.cpu.simd`, `backends.cpu.split`, `backends.protocol` and `backends.sampling`.
"""
