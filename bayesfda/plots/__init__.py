"""Matplotlib figures. They draw Bands and arrays, and import nothing else at run time."""
