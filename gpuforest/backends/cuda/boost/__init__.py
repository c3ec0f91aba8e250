"""Gradient boosting on a GPU. Scores, gradients and growing trees stay on the card.

It may import `core`, `model`, `backends.binning`, `backends.boosting`, `backends.cuda.data`,
`backends.cuda.runtime` and `backends.protocol`.
"""
