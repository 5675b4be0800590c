"""Responses that have several values a row: curves, or a few scalars at once."""
