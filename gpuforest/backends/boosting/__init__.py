"""What both back ends share of gradient boosting, above the loops that each has for it.

It may import `core`, `model`, `backends.protocol` and `backends.sampling`.
"""
