"""The split finder on a GPU: grouping rows by node, searching the nodes, and moving the rows.

It may import `core`, `backends.cuda.data`, `backends.cuda.driver`, `backends.cuda.grow`,
`backends.cuda.runtime` and `backends.protocol`.
"""
