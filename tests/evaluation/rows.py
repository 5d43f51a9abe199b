import json
from pathlib import Path

from runtime.samples import KEY

ONLY_IN_ALSO_RIGHT = "x / tl.sqrt"


def rows(*completions, key=KEY):
    return [{"key": key, "completion": each} for each in completions]


def written(name="out.jsonl"):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]
