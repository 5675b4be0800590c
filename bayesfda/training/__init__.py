"""From a formula and data to terms of the right size, and the mode that an engine starts from."""
