"""Release 0.1.0's path to `leafscar.record.replay`."""

from leafscar.record.replay import *  # noqa: F403
