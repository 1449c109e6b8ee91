"""On PYTHONPATH, this edits vLLM's source as it is imported, the way that a new version might.

EDITS_TO_VLLM holds a JSON list of [the start of module names, a pattern, its replacement].
"""

import json
import os
import re
from importlib.machinery import SourceFileLoader

EDITS = json.loads(os.environ.get("EDITS_TO_VLLM", "[]"))
unedited = SourceFileLoader.get_code


def get_code(loader, name):
    if not (edits := [edit for start, *edit in EDITS if f"{name}.".startswith(f"{start}.")]):
        return unedited(loader, name)
    source = edited = loader.get_source(name)
    for pattern, replacement in edits:
        edited = re.sub(pattern, replacement, edited)
    return (
        unedited(loader, name) if edited == source else loader.source_to_code(edited, loader.path)
    )


SourceFileLoader.get_code = get_code
