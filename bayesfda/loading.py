"""Opening a saved result, whatever its kind."""

import os
import pkgutil
from importlib import import_module
from typing import Any

from bayesfda import toolbox
from bayesfda.posterior import storage
from bayesfda.posterior.varying import posterior_of
from bayesfda.toolbox.result import Result


def load(path: str | os.PathLike[str]) -> Any:
    """Open a Posterior, or a result of the toolbox, that its `save` wrote."""
    for module in pkgutil.iter_modules(toolbox.__path__, f"{toolbox.__name__}."):
        import_module(module.name)  # a class must be defined before a file can name it
    content, idata = storage.read(path)
    try:
        result = content if isinstance(content, Result) else posterior_of(*content)
    except (AttributeError, TypeError) as error:
        raise ValueError(f"{path} is damaged, or from a newer bayesfda: {error!r}") from None
    vars(result)["idata"] = idata
    return result
