"""Standard JSON, which has no NaN and no infinity."""

import json
from typing import Any


def dump_json(value: Any, indent: int | None = None) -> str:
    """Non-finite numbers become null."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=indent)
