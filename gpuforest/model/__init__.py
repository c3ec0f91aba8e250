"""The fitted model: tree arrays and what is computed from them."""
