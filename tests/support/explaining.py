"""cairnctl explain with a real tokenizer, from the Python that runs the test."""

import os
import sys

from servers import BUILD, ROOT, Tool

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def explain(server, folder, *arguments):
    """Puts into `folder` the script that pip would install."""
    script = folder / "cairn-tokenize"
    script.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m cairnkv_commands.tokenizer "$@"\n')
    script.chmod(0o755)
    return Tool("cairnctl", server.address("unix")).json(
        "explain",
        *arguments,
        patience_s=300,
        PATH=f"{folder}:{os.environ['PATH']}",
        PYTHONPATH=str(ROOT / "python"),
        CAIRNKV_LIBRARY=str(BUILD / "lib/libcairn.so"),
    )
