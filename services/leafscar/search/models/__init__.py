"""The models that retrieval leans on: embedders and rerankers, in this process or over HTTP.

Two of their libraries report to their makers unless told not to, and read that once, as they load. So only
this package imports them, and it tells them first.
"""

import os

NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

os.environ.update(NO_TELEMETRY)
