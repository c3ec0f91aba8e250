"""The back ends: one protocol, implemented for the CPU and for CUDA."""
