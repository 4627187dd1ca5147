"""The Harmony frames of version 1, around the text of version 2."""

from array import array

from leafscar.harness import harmony, view
from leafscar.harness.render2.view import Exchange
from leafscar.v1.run_facts_pb2 import Wording


class Harmony(harmony.Harmony):
    def _exchange(self, exchange: view.Exchange, wording: Wording) -> "array[int]":
        return super()._exchange(Exchange.of(exchange), wording)
