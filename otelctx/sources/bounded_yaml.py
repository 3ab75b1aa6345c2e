"""Load YAML from a stranger: nothing in it is run, and a small file cannot grow into a large value."""

from typing import Any, NamedTuple

import yaml

from otelctx.sources.source import Damaged

MOST_DEPTH = 200  # libyaml recurses without a check of its own, and a deep file would crash the process
MOST_VALUES = 1_000_000  # with aliases expanded; each takes several hundred bytes while it is loaded


class _Loader(yaml.CSafeLoader):
    pass


def _untagged(loader: _Loader, tag: str, node: Any) -> Any:
    """Python's own tags, such as `!!python/tuple`, give the plain data under them."""
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node)
    return loader.construct_sequence(node) if isinstance(node, yaml.SequenceNode) else node.value


_Loader.add_multi_constructor("tag:yaml.org,2002:python/", _untagged)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)  # JSON has no dates


class _Size(NamedTuple):
    values: int
    characters: int


def load(content: bytes, limit: int) -> tuple[Any, yaml.Node | None]:
    """The document, and its nodes, which know their lines. `limit` is in characters, with aliases expanded."""
    try:
        _measure(content, limit)
        loader = _Loader(content)
        root = loader.get_single_node()
        return root and loader.construct_document(root), root
    except Damaged:
        raise
    except (yaml.YAMLError, ValueError, LookupError, RecursionError) as error:
        # The parser's own message quotes the file, which may hold a key.
        mark = getattr(error, "problem_mark", None)
        raise Damaged(f"not valid YAML{f' at line {mark.line + 1}' if mark else ''}") from None


def _measure(content: bytes, limit: int) -> None:
    """Raises `Damaged` as soon as a limit is passed, before anything has been built."""
    values = characters = 0
    anchors: dict[str | None, _Size] = {}
    opened: list[tuple[str | None, _Size]] = []  # each unfinished collection's anchor, and the size before it
    for event in yaml.parse(content, _Loader):
        if isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = _Size(1, len(event.value))
            values, characters = values + 1, characters + len(event.value)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, _Size(values, characters)))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            anchors[anchor] = _Size(values - before.values, characters - before.characters)
        elif isinstance(event, yaml.AliasEvent):
            if not (size := anchors.get(event.anchor)):
                raise Damaged("a YAML alias stands for nothing, or for a value that holds it")
            values, characters = values + size.values, characters + size.characters
        if len(opened) > MOST_DEPTH:
            raise Damaged(f"YAML nested over {MOST_DEPTH} deep")
        if values > MOST_VALUES or characters > limit:
            raise Damaged(f"YAML of over {MOST_VALUES:,} values or {limit:,} characters, counting its aliases")
