"""The ways to split one node of a tree. A fit compiles only the one that it uses.

It may import `core`, `backends.cpu.data`, `backends.cpu.split`, `backends.growth` and
`backends.protocol`.
"""
