"""Matplotlib figures. They draw Bands and arrays, and import no model code at run time."""
