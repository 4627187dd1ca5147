"""Release 0.1.0's path to `leafscar.record.bundle`."""

from leafscar.record.bundle import *  # noqa: F403
