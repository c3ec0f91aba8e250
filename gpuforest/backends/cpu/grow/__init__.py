"""Growing whole trees on the CPU: their samples, their nodes depth first, and their leaves.

It may import `core`, `model`, `backends.cpu.data`, `backends.cpu.simd`, `backends.cpu.split`,
`backends.cpu.splitters`, `backends.cpu.splitters.generic`, `backends.cpu.splitters.random`,
`backends.growth`, `backends.protocol` and `backends.sampling`.
"""
