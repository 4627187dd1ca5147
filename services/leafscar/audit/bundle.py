"""Release 0.1.0's path to `leafscar.record.bundle`."""

import sys

from leafscar.record.bundle import *  # noqa: F403

sys.modules[__name__] = sys.modules["leafscar.record.bundle"]
