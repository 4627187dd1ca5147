"""Writes a cross-encoder as `model.onnx` with its tokenizer. Needs torch, transformers and onnx.

python export_cross_encoder.py NAME FOLDER
"""

import sys
from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *inputs):
        return self.model(**dict(zip(INPUTS, inputs, strict=True))).logits


name, folder = sys.argv[1], Path(sys.argv[2])
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForSequenceClassification.from_pretrained(name, attn_implementation="eager")
# One pair is padded, so that the trace keeps the attention mask.
example = tokenizer(["a", "b"], ["short", "a longer passage"], padding=True, return_tensors="pt")
torch.onnx.export(
    Logits(model).eval(),
    tuple(example[each] for each in INPUTS),
    folder / "model.onnx",
    input_names=INPUTS,
    output_names=["logits"],
    dynamic_axes={each: {0: "pairs", 1: "tokens"} for each in INPUTS} | {"logits": {0: "pairs"}},
    dynamo=False,
)
tokenizer.save_pretrained(folder)
model.config.save_pretrained(folder)
