"""Sending rows down fitted trees on the CPU, and adding up the leaves that they reach.

It may import `core`, `model`, `backends.cpu.data`, `backends.protocol` and `backends.sampling`.
"""
