"""The splitter of extra trees, which tries one random threshold for each feature.

It may import `core`, `backends.cpu.data`, `backends.cpu.simd`, `backends.cpu.split`,
`backends.cpu.splitters.histogram` and `backends.protocol`.
"""
