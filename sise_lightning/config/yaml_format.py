"""YAML 1.2 with limits on depth and size, and tags for tuples, paths and NumPy arrays."""

import io
import re
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.representer import SafeRepresenter
from ruamel.yaml.resolver import VersionedResolver

from sise_lightning.utils.errors import InputError
from sise_lightning.utils.plugins import get_object_name

MAX_SIZE = 1_000_000  # bytes in a file, and characters once its aliases are expanded
MAX_DEPTH = 50
ARRAY_KINDS = "biufU"  # the values of `dtype.kind` whose elements YAML can hold
_DEPTH_MESSAGE = f"it is nested more than {MAX_DEPTH} levels deep, or an alias refers to itself"
_CANONICAL_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d*)?([eE][-+]?\d+)?|-?\.(inf|nan)")
_PLAIN_STRING = re.compile(r"(?!(?i:y|n|yes|no|on|off)$)[A-Za-z/].*")


class YAMLSyntaxError(InputError):
    """The text is not valid YAML, as opposed to valid YAML that exceeds a limit."""


class _CoreResolver(VersionedResolver):
    """The core schema of YAML 1.2, in which `2024-01-31` and `=` are strings."""

    def is_string(self, type_name: str, text: str) -> bool:
        return type_name in ("timestamp", "value")

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        return self.DEFAULT_SCALAR_TAG if self.is_string(str(tag).rpartition(":")[2], value) else tag


class _StoredResolver(_CoreResolver):
    """Runs of formats 1 and 2 may be in YAML 1.1, which leaves dates and strings such as `089` unquoted."""

    def is_string(self, type_name: str, text: str) -> bool:
        return type_name in ("int", "float") and not _CANONICAL_NUMBER.fullmatch(text)


def _check_expanded_size(root: Node) -> None:
    stack, size = [(root, 0)], 0
    while stack:
        node, depth = stack.pop()
        size += 1 + len(node.value)
        if depth > MAX_DEPTH:
            raise InputError(_DEPTH_MESSAGE)
        if size > MAX_SIZE:
            raise InputError(f"it exceeds {MAX_SIZE:,} characters once its aliases are expanded")
        if isinstance(node, MappingNode):
            stack += [(child, depth + 1) for pair in node.value for child in pair]
        elif not isinstance(node, ScalarNode):
            stack += [(child, depth + 1) for child in node.value]


class _Constructor(SafeConstructor):
    def construct_document(self, node: Node) -> Any:
        _check_expanded_size(node)
        return super().construct_document(node)

    def construct_tuple(self, node: Node) -> tuple[Any, ...]:
        return tuple(self.construct_sequence(node, deep=True))

    def construct_path(self, node: Node) -> Path:
        return Path(self.construct_scalar(node))

    def construct_array(self, node: Node) -> np.ndarray:
        fields = self.construct_mapping(node, deep=True)
        dtype = np.dtype(fields["dtype"])
        if dtype.kind not in ARRAY_KINDS or dtype.itemsize * np.size(fields["data"]) > 16 * MAX_SIZE:
            raise InputError(f"an !ndarray of dtype {dtype} is unsupported or too large")
        return np.array(fields["data"], dtype).reshape(fields["shape"])


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_string(self, text: str) -> Node:
        """Quotes whatever another YAML version could read as a number, a date or a boolean."""
        is_plain = _PLAIN_STRING.fullmatch(text) and text.isprintable()
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if is_plain else '"')

    def represent_tuple(self, items: tuple[Any, ...]) -> Node:
        return self.represent_sequence("!tuple", items, flow_style=True)

    def represent_path(self, path: PurePath) -> Node:
        return self.represent_scalar("!path", str(path), style='"')

    def represent_class(self, part_class: type) -> Node:
        return self.represent_string(get_object_name(part_class))

    def represent_array(self, array: np.ndarray) -> Node:
        fields = {"dtype": str(array.dtype), "shape": list(array.shape), "data": array.ravel().tolist()}
        return self.represent_mapping("!ndarray", fields, flow_style=True)


_Constructor.add_constructor("!tuple", _Constructor.construct_tuple)
_Constructor.add_constructor("!path", _Constructor.construct_path)
_Constructor.add_constructor("!ndarray", _Constructor.construct_array)
_Representer.add_representer(str, _Representer.represent_string)
_Representer.add_representer(tuple, _Representer.represent_tuple)
_Representer.add_representer(np.ndarray, _Representer.represent_array)
_Representer.add_multi_representer(type, _Representer.represent_class)
_Representer.add_multi_representer(PurePath, _Representer.represent_path)


def _create_yaml(resolver: type[_CoreResolver]) -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver, yaml.Constructor, yaml.Representer = resolver, _Constructor, _Representer
    yaml.max_depth, yaml.width, yaml.default_flow_style = MAX_DEPTH, MAX_SIZE, False
    yaml.representer.sort_base_mapping_type_on_output = False
    return yaml


def load_yaml(content: str | bytes, *, is_stored: bool = False) -> Any:
    """`is_stored` marks text that this package wrote. An error's message is a clause without a full stop."""
    if len(content) > MAX_SIZE:
        raise InputError(f"it is larger than {MAX_SIZE:,} bytes")
    try:
        return _create_yaml(_StoredResolver if is_stored else _CoreResolver).load(content)
    except InputError:
        raise
    except MaxDepthExceededError:
        raise InputError(_DEPTH_MESSAGE) from None
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        raise YAMLSyntaxError(f"line {mark.line + 1}: {error.problem}") from error
    # ruamel.yaml raises built-in exceptions for a scalar that contradicts its tag, and for unknown versions.
    except (YAMLError, ValueError, TypeError, LookupError, ArithmeticError, AssertionError) as error:
        raise YAMLSyntaxError(" ".join(str(error).split())) from error


def dump_yaml(data: Any) -> str:
    stream = io.StringIO()
    _create_yaml(_CoreResolver).dump(data, stream)
    return stream.getvalue()
