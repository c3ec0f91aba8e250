"""The splitter of sparse tables, which reads only the stored entries of a node's rows.

It may import `core`, `model`, `backends.cpu.data`, `backends.cpu.simd`, `backends.cpu.split`,
`backends.cpu.splitters.histogram` and `backends.growth`.
"""
