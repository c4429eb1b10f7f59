"""The text of a `.pomdp` file, split into statements with their offsets."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from sise_lightning.utils.errors import InputError

NUMBER = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?")
# A key and all that colons join to it, such as "T : listen : left". Possessive, so that time stays linear.
_HEAD = re.compile(r"(?<!\S)(start\s++(?:in|ex)clude|[^\s:]++)((?:\s*+:\s*+[^\s:]++)++)")
# The format needs no whitespace where a token cannot continue ("0-1", "0identity"), and allows it in "- 1".
_TOKEN_START = r"(?<![^\s:])"
_NUMBER_BEFORE_SIGN = re.compile(rf"{_TOKEN_START}{NUMBER.pattern}[+-][-+0-9.eE]*+")
_NUMBER_BEFORE_KEYWORD = re.compile(rf"{_TOKEN_START}{NUMBER.pattern}(?=uniform|identity|reset|[TOR]\s*+:)")
_DETACHED_SIGN = re.compile(rf"{_TOKEN_START}([+-])(\s++)(?=[0-9.])")


class ParseError(InputError):
    """An error at a character offset of the text."""

    def __init__(self, offset: int, cause: object) -> None:
        super().__init__(str(cause))
        self.offset = offset


@dataclass
class Statement:
    """`key : field : field tokens...`, which fills `text[offset:end]`."""

    key: str
    fields: list[str]
    tokens: list[str]
    text: str
    offset: int
    end: int

    def create_error(self, cause: object, token: str | None = None, occurrence: int = 0) -> ParseError:
        """An error on this statement's first line, or on the line of one of its tokens."""
        matches = re.compile(r"[^\s:]+").finditer(self.text, self.offset, self.end)
        offsets = (match.start() for match in matches if match[0] == token)
        return ParseError(next(islice(offsets, occurrence, None), self.offset), cause)

    def parse_numbers(self, count: int, probabilities: bool) -> np.ndarray:
        """The tokens as exactly `count` numbers."""
        for token in self.tokens:
            if not NUMBER.fullmatch(token):
                raise self.create_error(f"Expected a number such as 0.5, found {quote_token(token)}.", token)
        if len(self.tokens) != count:
            head = f"{self.key}: {' : '.join(self.fields)}".strip()
            raise self.create_error(
                f"'{head}' needs {count} number{'s' * (count > 1)}, but has {len(self.tokens)}."
            )
        values = np.array(self.tokens, dtype=np.float64)
        valid = (values >= 0) & (values <= 1) if probabilities else np.isfinite(values)
        if not valid.all():
            token = self.tokens[valid.argmin()]
            raise self.create_error(
                f"{quote_token(token)} is {'not from 0 to 1' if probabilities else 'too large'}.", token
            )
        return values


def normalize_text(text: str) -> str:
    """`text` without comments, and with whitespace exactly between tokens. Line numbers do not change."""
    text = re.sub(r"#[^\n]*", "", text).replace("*", " * ")
    text = _NUMBER_BEFORE_SIGN.sub(lambda match: re.sub(r"(?<=[0-9.])(?=[+-])", " ", match[0]), text)
    text = _NUMBER_BEFORE_KEYWORD.sub(r"\g<0> ", text)
    return _DETACHED_SIGN.sub(r"\2\1", text)


def parse_statements(text: str) -> Iterator[Statement]:
    """The statements of a text from `normalize_text`, one at a time."""
    head = _HEAD.search(text)
    if stray := re.compile(r"\S+").search(text, 0, head.start() if head else len(text)):
        raise ParseError(
            stray.start(),
            f"Expected an entry such as 'discount: 0.95' in UTF-8 text, found {quote_token(stray[0])}.",
        )
    while head:
        next_head = _HEAD.search(text, head.end())
        end = next_head.start() if next_head else len(text)
        fields = head[2].replace(":", " ").split()
        yield Statement(
            " ".join(head[1].split()), fields, text[head.end() : end].split(), text, head.start(), end
        )
        head = next_head


def quote_token(token: str) -> str:
    """A token from the file, short and printable enough for a message."""
    return repr(token if len(token) <= 40 else token[:40] + "...")
