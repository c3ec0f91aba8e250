"""A forest that is loaded on a GPU, and rows sent down it in chunks that fit.

It may import `core`, `model`, `backends.cuda.data`, `backends.cuda.driver`,
`backends.cuda.explain`, `backends.cuda.grow`, `backends.cuda.runtime`, `backends.leaf_targets` and
`backends.protocol`.
"""
