"""The fit of a gradient booster: its parameters, its rows, its rounds and when they stop.

It may import `core`, `model`, `backends`, `tables` and `fit`.
"""
