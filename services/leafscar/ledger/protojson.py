"""Release 0.1.0's path to `leafscar.record.protojson`."""

from leafscar.record.protojson import *  # noqa: F403
