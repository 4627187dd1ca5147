"""Release 0.1.0's path to `leafscar.record.format`."""

from leafscar.record.format import *  # noqa: F403
