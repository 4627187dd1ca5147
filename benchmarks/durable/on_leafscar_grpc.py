"""The same, with each run started through gRPC and every event streamed to a client in this process."""

import uvloop

from benchmarks.durable.on_leafscar import main

uvloop.run(main(through_grpc=True))
