"""The agent, as pure functions of its events: no I/O, no clock and no randomness.

Read in this order:

- `state` and `fold`: what a run is, and how each event changes it.
- `steps`: what a run does next.
- `tools`, `results` and `answers`: the tools' contract, the budget, and the final ranking.
- `prompts`: how a state is put to a policy, in `harmony` tokens or as a `chat` request. `render2` builds on those.
- `completions` and `actions`: how a model's output is parsed. `repairs`, `finals`, `ids` and `prose` repair mistakes.
- `usage`: what the model's server counted.
- `wording` and `published`: the sentences that a model reads, and the set-up that Context-1 was trained in.
"""
