"""Curves, and the variables of a model matched row by row."""
