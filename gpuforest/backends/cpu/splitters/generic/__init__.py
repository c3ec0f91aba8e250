"""The splitter for several outputs and absolute error.

An encoder gives each row of a node a local bin, and a scorer rates the splits between those bins.

It may import `core`, `model`, `backends.cpu.data`, `backends.cpu.simd`, `backends.cpu.split`,
`backends.cpu.splitters.histogram`, `backends.cpu.splitters.sparse`, `backends.growth`,
`backends.protocol` and `backends.sampling`.
"""
