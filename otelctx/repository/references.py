"""A prompt that is put together from several places: an included template, a constant, a file that is read.

In `f"{POLICY}\\nIt is {now}."`, the static text is in `POLICY`, and only with that filled in does `{now}` stand next
to it. A name is filled in only if its text is known to be in the prompt, so a namesake misleads no one.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath

from otelctx.repository.passages import Fragment, Passage
from otelctx.repository.search import Search

DEEPEST = 4  # references, one through another
MOST_FILLED = 100  # in one passage


class References:
    def __init__(self, search: Search, paths: list[str], digests: set[int]) -> None:
        self._search, self._digests, self._paths = search, digests, set[str]()
        self.holding: list[Passage] = []  # those that hold one of the digests themselves
        self._others: list[Passage] = []
        self._known = defaultdict[str, list[Passage]](list)  # by name: the former, and those that are made from them
        self._defined = defaultdict[tuple[str, str], list[Passage]](list)  # by file and name
        self.add(paths)

    def add(self, paths: list[str]) -> None:
        for path in [it for it in dict.fromkeys(paths) if it not in self._paths]:
            self._paths.add(path)
            for passage in self._search.passages(path):
                self._defined[path, passage.name].append(passage)
                if self._holds(passage):
                    self.holding.append(passage)
                    self._known[_last(passage.name)].append(passage)
                else:
                    self._others.append(passage)
        for _ in range(DEEPEST):
            others, self._others = self._others, []
            for passage in others:
                made = any(self._meant(part, passage) for part in passage.parts)
                (self._known[_last(passage.name)] if made else self._others).append(passage)

    def users(self) -> list[str]:
        """The files that name one of the files that hold the text, or one of its constants and their module."""
        choices: set[tuple[str, ...]] = set()
        for passage in self.holding:
            if passage.name == passage.path:
                choices.add((_last(passage.path),))
            elif passage.name != passage.name.lower():  # such as RULES or basePrompt
                choices.add((passage.name, _module(passage.path)))
        return self._search.mentioning(frozenset(choices))

    def filled(self) -> Iterator[list[Fragment]]:
        """Each passage that may be the prompt's, with what it refers to filled in."""
        return ([*self._filled(it, [it])] for own in self._known.values() for it in own)

    def _filled(self, passage: Passage, used: list[Passage]) -> Iterator[Fragment]:
        """Each is filled in once, so that the result is never larger than the files."""
        for part in passage.parts:
            inner = self._meant(part, passage) or self._included(part)
            if inner and inner not in used and len(used) < MOST_FILLED:
                used.append(inner)
                yield from self._filled(inner, used)
            else:
                yield part

    def _holds(self, passage: Passage) -> bool:
        worded = any(part.kind == "text" and part.text.strip() for part in passage.parts)
        return worded and any(not it.digests.isdisjoint(self._digests) for it in self._search.sentences(passage.parts))

    def _meant(self, part: Fragment, user: Passage) -> Passage | None:
        if part.kind != "placeholder":
            return None
        words = {word for name in part.names for word in (_last(name), *name.split(".")) if word}
        found = [
            it
            for word in words
            for it in self._known.get(word, ())
            if it is not user and (_names_file(part, it.path) if it.name == it.path else self._in_scope(it, part, user))
        ]
        return found[0] if len(found) == 1 else None

    def _in_scope(self, passage: Passage, part: Fragment, user: Passage) -> bool:
        """A name means its latest definition above in the same file, or else the one below, or else an import."""
        namesakes = [it for it in self._defined.get((part.path, passage.name), ()) if it is not user]
        above = [it for it in namesakes if it.parts[0].line <= part.line]
        if namesakes:
            return (above[-1] if above else namesakes[0]) is passage
        return self._imports(part.path, _module(passage.path), passage.name)

    def _imports(self, path: str, module: str, name: str) -> bool:
        """Whether one statement names both, as in `from rules import RULES`, `rules.RULES` or JavaScript's forms."""
        module, name = re.escape(module), re.escape(name)
        python = rf"\b{module}(?:\.| import (?:\([^)]*|.*)\b){name}\b|\b{module} import \*"
        javascript = rf"""\b{name}\b[\w\s,}}]*(?:from |= require\()["'][^"']*\b{module}[."']"""
        return bool(re.search(f"{python}|{javascript}", self._search.text(path)))

    def _included(self, part: Fragment) -> Passage | None:
        if part.kind != "placeholder" or not part.text.startswith(("{%", "{{>")):
            return None
        paths = [it for it in self._search.paths if _names_file(part, it)]
        nearby = [it for it in paths if PurePosixPath(it).is_relative_to(PurePosixPath(part.path).parent)] or paths
        found = self._search.passages(nearby[0]) if len(nearby) == 1 else []
        return next((it for it in found if it.name == it.path), None)


def _names_file(part: Fragment, path: str) -> bool:
    return any("." in name and f"/{path}".endswith(f"/{name.lstrip('./')}") for name in part.names)


def _module(path: str) -> str:
    file = PurePosixPath(path)
    return file.parent.name if file.stem in ("__init__", "index") else file.stem


def _last(path: str) -> str:
    return path.rpartition("/")[2]
