"""Release 0.1.0's path to `leafscar.home`."""

from leafscar.home import *  # noqa: F403
