"""Release 0.1.0's path to `leafscar.record.replay`."""

import sys

from leafscar.record.replay import *  # noqa: F403

sys.modules[__name__] = sys.modules["leafscar.record.replay"]
