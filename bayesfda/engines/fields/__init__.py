"""The engine for models with a field: Gaussian processes and areal effects."""
