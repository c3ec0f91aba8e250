"""Reading and binning a table on the CPU, dense or sparse.

It may import `core`, `backends.binning`, `backends.cpu.simd`, `backends.growth` and
`backends.protocol`.
"""
