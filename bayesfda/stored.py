"""Dataclasses that can be saved as JSON plus arrays, with no pickle."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesfda.arrays import Array

_CLASSES: dict[str, type] = {}


class Stored:
    """Base of every dataclass in a saved fit. Its name and fields are part of the file format."""

    def __init_subclass__(cls) -> None:
        if (other := _CLASSES.get(cls.__name__, cls)).__module__ != cls.__module__:
            raise TypeError(
                f"Saved files know {cls.__name__} from {other.__module__}. Rename yours."
            )
        _CLASSES[cls.__name__] = cls


def encode(value: Any, arrays: dict[str, Array]) -> Any:
    """Describe `value` in JSON's types. Numeric arrays are put in `arrays` and named."""
    if isinstance(value, Stored):
        fields = dataclasses.fields(value)  # type: ignore[arg-type]
        content = {field.name: encode(getattr(value, field.name), arrays) for field in fields}
        return {"class": type(value).__name__, "fields": content}
    if isinstance(value, np.ndarray):
        if value.dtype.kind not in "biufM":
            return {"labels": encode(value.tolist(), arrays)}
        name = f"array_{len(arrays)}"
        arrays[name] = value
        return {"array": name}
    if isinstance(value, dict):
        return {"dict": {key: encode(item, arrays) for key, item in value.items()}}
    if isinstance(value, tuple | list):
        return [encode(item, arrays) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return value if isinstance(value, bool | int | float | None) else str(value)


def decode(value: Any, arrays: Mapping[str, Array]) -> Any:
    match value:
        case {"class": name, "fields": fields}:
            content = {key: decode(item, arrays) for key, item in fields.items()}
            return _CLASSES[name](**content)
        case {"array": name}:
            return arrays[name]
        case {"labels": labels}:
            return np.fromiter(decode(labels, arrays), dtype=object)
        case {"dict": items}:
            return {key: decode(item, arrays) for key, item in items.items()}
        case list():
            return tuple(decode(item, arrays) for item in value)
    return value
