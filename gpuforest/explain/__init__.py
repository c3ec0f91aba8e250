"""What looks inside a prediction: SHAP values, contributions and quantiles."""
