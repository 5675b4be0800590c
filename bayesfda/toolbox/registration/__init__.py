"""Registration: lining curves up in time, and telling phase from amplitude."""

from bayesfda.toolbox.registration.methods import register
from bayesfda.toolbox.registration.result import Registration

__all__ = ["Registration", "register"]
