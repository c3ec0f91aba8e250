"""Using a GPU: its memory, the records that kernels share with the host, and checked launches.

It may import `core`, `model`, `backends.boosting`, `backends.cuda.driver`, `backends.cuda.errors`
and `backends.protocol`.
"""
