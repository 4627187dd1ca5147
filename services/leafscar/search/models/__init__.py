"""The models that retrieval uses: embedders and rerankers, in this process or over HTTP.

Two of their libraries send telemetry unless a variable turns it off, and they read that variable once, on import. So
only this package imports them, and it sets the variables first.
"""

import os

NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

os.environ.update(NO_TELEMETRY)
