"""Likelihoods. Each lives in one file of this folder, and is found by its `name`."""

from importlib import import_module
from pkgutil import iter_modules

from bayesfda.families.base import FAMILIES, Family, Response

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

__all__ = ["FAMILIES", "Family", "Response"]
