"""A vLLM 0.33.0 worker that replays scripted tokens in place of a forward pass.

HTTP, validation, scheduling, the prefix cache and stop handling stay vLLM's own.
SCRIPTED_TURNS names a JSON file that holds one list of token ids per turn. It is read
for each request, and the turn is the number of tool calls already in the prompt.
"""

import json
import os
from pathlib import Path

import torch
from vllm.v1.kv_cache_interface import FullAttentionSpec
from vllm.v1.kv_cache_layout import KVCacheLayout
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

CALL_TOKEN = 200012


def script_for(prompt):
    turns = json.loads(Path(os.environ["SCRIPTED_TURNS"]).read_text())
    return turns[min(prompt.count(CALL_TOKEN), len(turns) - 1)]


class Worker(WorkerBase):
    def init_device(self):
        self.requests = {}

    def execute_model(self, step):
        for request_id in step.finished_req_ids:
            self.requests.pop(request_id, None)
        cached = step.scheduled_cached_reqs
        computed = dict(zip(cached.req_ids, cached.num_computed_tokens, strict=True))
        for new in step.scheduled_new_reqs:
            self.requests[new.req_id] = (len(new.prompt_token_ids), script_for(new.prompt_token_ids))
            computed[new.req_id] = new.num_computed_tokens

        ids, sampled = list(step.num_scheduled_tokens), []
        for request_id in ids:
            prompt_length, script = self.requests[request_id]
            position = computed[request_id] + step.num_scheduled_tokens[request_id] - prompt_length
            sampled.append([script[position % len(script)]] if position >= 0 else [])
        return ModelRunnerOutput(ids, {r: i for i, r in enumerate(ids)}, sampled)

    def get_kv_cache_spec(self):
        block_size = self.cache_config.block_size
        spec = FullAttentionSpec(block_size=block_size, num_kv_heads=1, head_size=8, dtype=torch.bfloat16)
        return {"layer": spec}

    def get_supported_kv_cache_layouts(self):
        return [layout.name for layout in KVCacheLayout]

    def get_supported_tasks(self):
        return ("generate",)

    def determine_available_memory(self):
        return 32 << 20

    def compile_or_warm_up_model(self):
        return CompilationTimes(0.0, 0.0)

    def load_model(self, **_):
        pass

    def initialize_from_config(self, _):
        pass

    def get_kv_connector_handshake_metadata(self):
        pass

    def reset_encoder_cache(self):
        pass
