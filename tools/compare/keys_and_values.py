"""keys_and_values.py FILE: writes a real model's keys and values in bf16, for the row pack.

The model reads Cairn's docs. The file has its cache in blocks of 128 tokens. Like an engine's
block, each has for every layer a page of keys and then a page of values.
"""

import sys
from pathlib import Path

import torch
from transformers import AutoModel, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAGES = ["concepts.md", "storage.md"]
PROMPT_TOKENS = 2048
BLOCK_TOKENS = 128


def main(path: Path) -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModel.from_pretrained(MODEL, dtype=torch.bfloat16)
    blocks = []
    for page in PAGES:
        text = (Path(__file__).parents[2] / "docs" / page).read_text()
        tokens = tokenizer(text, truncation=True, max_length=PROMPT_TOKENS, return_tensors="pt")
        with torch.inference_mode():
            layers = model(**tokens, use_cache=True).past_key_values.layers
        by_head = torch.cat([half for layer in layers for half in (layer.keys, layer.values)])
        blocks += by_head.transpose(1, 2).split(BLOCK_TOKENS, dim=1)
    partial = path.with_suffix(".partial")
    torch.stack(blocks).view(torch.int16).numpy().tofile(partial)
    partial.rename(path)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
