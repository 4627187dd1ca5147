"""The same, with each run started through gRPC by a client in this process: an API key, on behalf of a user."""

import uvloop

from benchmarks.durable.on_leafscar import main

uvloop.run(main(through_grpc=True))
