"""The scikit-learn-compatible estimators, above the back-end protocol."""
