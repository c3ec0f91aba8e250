"""The split finder on the CPU: grouping rows by node, searching the nodes, and moving the rows.

Start at `CpuRows` in partition_rows.py. Each of its calls works on a *batch*: an array of
PARTITION_NODE records. A feature's *position* is its index among the features of a search.

It may import `core`, `backends.cpu.data`, `backends.cpu.simd`, `backends.cpu.split` and
`backends.protocol`.
"""
