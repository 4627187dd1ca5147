"""Release 0.1.0's path to `leafscar.record.format`."""

import sys

from leafscar.record.format import *  # noqa: F403

sys.modules[__name__] = sys.modules["leafscar.record.format"]
