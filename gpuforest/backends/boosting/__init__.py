"""What both back ends share of gradient boosting, above the loops that each has for it.

It may import `core`, `model`, `backends.growth`, `backends.protocol` and `backends.sampling`.
"""
