"""Checking an estimator's parameters, and turning them into the numbers that a fit needs.

It may import `core`, `model`, `backends`, `tables` and `fit.task`.
"""
