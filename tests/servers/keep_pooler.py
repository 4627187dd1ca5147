"""Copies a BERT cross-encoder with its pooler under the name that llama.cpp's converter keeps. Else it scores noise.

python keep_pooler.py MODEL_FOLDER COPY
"""

import shutil
import sys
from pathlib import Path

from safetensors.torch import load_file, save_file

copy = Path(shutil.copytree(sys.argv[1], sys.argv[2]))
weights = load_file(Path(sys.argv[1], "model.safetensors"))
renamed = {name.replace("bert.pooler.dense", "pre_classifier"): each for name, each in weights.items()}
save_file(renamed, copy / "model.safetensors")
