"""The web console. It holds no rule on who may see what: each page is RPCs, made as its reader, through the gate."""

from leafscar.doors.console.app import console
from leafscar.doors.console.signing_in import Issuer

__all__ = ["Issuer", "console"]
