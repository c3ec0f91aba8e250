"""The usual splitter: histograms for a large node, and an exact search for a small one.

It may import `core`, `model`, `backends.cpu.data`, `backends.cpu.simd`, `backends.cpu.split`,
`backends.growth` and `backends.protocol`.
"""
