"""The split finder's rows on the CPU: grouping them by node, searching the nodes, and moving the
rows.

It may import `core`, `backends.cpu.data`, `backends.cpu.simd`, `backends.cpu.split` and
`backends.protocol`.
"""
