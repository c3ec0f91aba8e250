"""`python -m gpuforest compile`, which fills the caches before any real job has to wait for them.

Numba compiles a loop for the types that it is called with, so the command runs small jobs that make
every such call. They try all combinations of the options, and need not know which of those change a
type. tests/precompile/ fails if a loop is not reached, or if another job compiles anything more.

It may import `core`, `model`, `backends`, `tables`, `finder`, `fit` and `estimators`.
"""
