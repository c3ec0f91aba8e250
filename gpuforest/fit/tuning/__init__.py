"""Choosing `max_features` and `min_samples_split` by the out-of-bag error of trial forests.

It may import `core`, `model`, `backends`, `fit.fitted`, `fit.job`, `fit.parameters`,
`fit.side_trees` and `fit.trainer`.
"""
