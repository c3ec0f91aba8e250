"""The scikit-learn-compatible estimators, above the back-end protocol.

It may import `core`, `model`, `backends`, `tables`, `finder`, `fit`, `explain` and `io`.
"""
