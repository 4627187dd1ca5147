"""The operations that both clients share. Calls that are safe to repeat are retried through a short outage.

A `timeout` is in seconds, and covers all of a call's attempts, pages and batches.
"""

from typing import cast

import grpc

from leafscar.client.corpora import CorpusOperations
from leafscar.client.runtime import Runtime
from leafscar.client.searches import SearchOperations
from leafscar.v1 import corpus_pb2_grpc, search_pb2_grpc


class Operations(SearchOperations, CorpusOperations):
    def __init__(self, channel: object, runtime: Runtime) -> None:
        self._runtime = runtime
        self.corpus_service = corpus_pb2_grpc.CorpusServiceStub(cast(grpc.aio.Channel, channel))
        self.search_service = search_pb2_grpc.SearchServiceStub(cast(grpc.aio.Channel, channel))
