"""Curves on their own: smoothing, principal components, registration and more."""
