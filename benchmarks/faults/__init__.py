import os

os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # Servers are started while calls are open.
