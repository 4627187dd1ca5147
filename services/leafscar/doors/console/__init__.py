"""The web console. It has no access rules of its own: each page makes RPCs through the gate as the signed-in user."""

from leafscar.doors.console.app import console
from leafscar.doors.console.intake import Intake
from leafscar.doors.console.signing_in import Issuer

__all__ = ["Intake", "Issuer", "console"]
