"""Release 0.1.0's path to `leafscar.home`."""

import sys

from leafscar.home import *  # noqa: F403

sys.modules[__name__] = sys.modules["leafscar.home"]
