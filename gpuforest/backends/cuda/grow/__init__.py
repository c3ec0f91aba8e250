"""Growing batches of trees on a GPU, level by level, and bringing them to the host.

It may import `core`, `model`, `backends.cuda.data`, `backends.cuda.driver`,
`backends.cuda.runtime`, `backends.growth`, `backends.protocol` and `backends.sampling`.
"""
