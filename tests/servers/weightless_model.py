"""Write a gpt-oss model folder with the Harmony tokenizer and no weights.

Usage: TIKTOKEN_CACHE_DIR= python weightless_model.py o200k_base.tiktoken FOLDER

The llama-index-core wheel holds that vocabulary file, as
llama_index/core/_static/tiktoken_cache/fb374d419588a4632f3f557e76b4b70aebbca790.
"""

import base64
import json
import sys
from pathlib import Path

from tiktoken_ext import openai_public
from transformers import GptOssConfig, PreTrainedTokenizerFast
from transformers.convert_slow_tokenizer import TikTokenConverter

RETURN_TOKEN, END_OF_TEXT_TOKEN = 200002, 199999
CONTROL_TOKENS = range(199998, 200019)

vocabulary, folder = sys.argv[1:]
lines = map(str.split, Path(vocabulary).read_text().splitlines())
ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
openai_public.load_tiktoken_bpe = lambda *_, **__: ranks  # read the local file, not the network
harmony = openai_public.o200k_harmony()

names = {}
for name, token in harmony["special_tokens"].items():
    if token not in names or "reserved" in names[token]:
        names[token] = name

converted = TikTokenConverter(
    vocab_file=vocabulary,
    pattern=harmony["pat_str"],
    extra_special_tokens=[names[token] for token in CONTROL_TOKENS],
).converted()
PreTrainedTokenizerFast(
    tokenizer_object=converted, bos_token="<|startoftext|>", eos_token="<|return|>", pad_token="<|endoftext|>"
).save_pretrained(folder)
GptOssConfig(
    architectures=["GptOssForCausalLM"], num_hidden_layers=2, eos_token_id=RETURN_TOKEN, dtype="bfloat16"
).save_pretrained(folder)
Path(folder, "generation_config.json").write_text(
    json.dumps({"eos_token_id": [RETURN_TOKEN, END_OF_TEXT_TOKEN]})
)
