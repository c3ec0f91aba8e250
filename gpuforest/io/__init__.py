"""A model on its way out and in: files, pickles and exports."""
