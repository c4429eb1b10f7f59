"""Removes from a report what its reader must not see: argument values, absolute paths and URLs."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

HIDDEN = "(hidden)"
_URL = re.compile(r"\b[A-Za-z][\w+.-]{0,30}://[^\s'\"]+")
# From a root to the last separator before a quote or a line end, since a directory name may contain spaces.
_DIRECTORY = re.compile(
    r"(?<![\w.)\]])(?:~\w*/|/(?=\S)|[A-Za-z]:[\\/]|\\\\)(?:(?:[^'\"\n]|(?<=\w)'(?=\w))*[\\/])?"
)


def redact_text(text: str) -> str:
    """`text` without URLs, and with each absolute path reduced to its last component."""
    return _DIRECTORY.sub("", _URL.sub(HIDDEN, text))


def redact_labels(labels: Iterable[str]) -> dict[str, str]:
    """Maps each label to its redacted text. Labels that would become equal are numbered."""
    redacted = {label: redact_text(label) for label in labels}
    counts = Counter(redacted.values())
    return {
        label: text if counts[text] == 1 else f"{text} ({number})"
        for number, (label, text) in enumerate(redacted.items(), 1)
    }


def redact_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Nested `settings` with the names, but not the values, of `env_args` and of the loggers' arguments."""
    trainer = settings["trainer"]
    loggers = [dict.fromkeys(logger, HIDDEN) | {"kind": logger["kind"]} for logger in trainer["loggers"]]
    return dict(settings) | {
        "env": redact_text(settings["env"]),
        "env_args": {redact_text(str(name)): HIDDEN for name in settings["env_args"]},
        "trainer": trainer | {"loggers": loggers},
    }


def redact_error(message: str, settings: Mapping[str, Any]) -> str:
    """An error may quote an argument in any form, so only that of a run without arguments is shown."""
    trainer = settings.get("trainer")
    loggers = trainer.get("loggers") if isinstance(trainer, Mapping) else None
    has_logger_arguments = isinstance(loggers, list) and any(
        isinstance(logger, Mapping) and len(logger) > 1 for logger in loggers
    )
    if settings.get("env_args") or has_logger_arguments:
        return "The error is not shown here, since it may quote the values of env_args or of a logger."
    return redact_text(message)
