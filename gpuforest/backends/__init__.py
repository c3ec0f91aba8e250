"""The back ends: one protocol, implemented for the CPU and for CUDA.

The files here hold what both share: the protocol, the choice of a back end, and the plan of growth.

It may import `core` and `model`.
"""
