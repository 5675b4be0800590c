"""Predictor curves that are known only through a few noisy readings."""
