"""Release 0.1.0's path to `leafscar.record.protojson`."""

import sys

from leafscar.record.protojson import *  # noqa: F403

sys.modules[__name__] = sys.modules["leafscar.record.protojson"]
