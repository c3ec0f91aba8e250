"""What looks inside a prediction: contributions and quantiles."""
