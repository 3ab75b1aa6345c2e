"""The strings that a program builds. One reader serves Python, JavaScript, JSON and TOML.

It knows literals, brackets and a few operators, and takes any other expression for a placeholder:

    prompt = dedent(RULES) + f"Hello, {name}. " "Be brief." + footer()
    prompt += "Escalate." if angry else ""

is one passage, `prompt`: <RULES> Hello, <name>. Be brief. <footer> [Escalate.]
"""

import re
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from otelctx.repository.passages import PYTHON, Fragment, Passage, parts, unescaped

DEEPEST = 40  # brackets; what is nested further is generated

_BRACES = r"\{[^{}]*+\}"
for _ in range(4):
    _BRACES = rf"\{{(?:[^{{}}]++|{_BRACES})*+\}}"
_QUOTED = "|".join(rf"{q * 3}(?:[^{q}\\]++|\\.|{q}(?!{q * 2}))*+{q * 3}|{q}(?:[^{q}\\\n]++|\\.)*+{q}" for q in "\"'")
_UNCLOSED = r"""["'][^\n]*"""  # passed over whole, or each later quote would search the line again
_REST = "|" + _UNCLOSED + r"|(?P<word>[\w$]+(?:\??\.[\w$]+)*|[-+*/%=!<>:]=+|=>|\?[?.]|\n|\S)"
_PYTHON = re.compile(rf"\#[^\n]*|\\\n|(?P<literal>(?i:[rfbtu]{{0,2}})(?:{_QUOTED})){_REST}", re.DOTALL)
_REGEX = r"(?<=[(=,:])\ ?/(?![/*])(?:[^/\\\n]|\\.)+/"
_TEMPLATE = rf"`(?:[^`\\$]++|\\.|\${_BRACES}|\$)*+`"
_OTHER = re.compile(rf"//[^\n]*|/\*.*?(?:\*/|\Z)|{_REGEX}|(?P<literal>{_QUOTED}|{_TEMPLATE}){_REST}", re.DOTALL)
_PYTHON_FIELD = re.compile(rf"\{{\{{|\}}\}}|\\N\{{[^}}]*\}}|(?P<field>{_BRACES})")
_OTHER_FIELD = re.compile(rf"\\.|\$(?P<field>{_BRACES})")
_LITERAL = re.compile(r"""(\w*)("{3}|'{3}|["'`])(.*)\2""", re.DOTALL)

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_CONTINUES = ("+", "=", "+=", "?", ":", "=>", ".")  # a statement goes on over a line break next to one of these
_APPENDS = re.compile(r"([\w$.]+)\.(?:append|extend|push)")
_TO_TEXT = re.compile(r"(?:\w+\.)*(?:dedent|cleandoc|str|\w*Template|from_string|from_template)")  # each keeps its text
_FILE = re.compile(r"""["'][\w./-]+\.\w+["']""")
_CONTENT = ("text", "content")  # the keys under which a block holds its text
_MESSAGE = re.compile(r"""\w*Message|role|["'](?:role|system|user|human)["']""")  # each message is a text of its own


class Atom(NamedTuple):
    """A word, an operator, a literal, or a pair of brackets with what is inside them."""

    text: str
    line: int
    literal: bool = False
    inside: "list[Atom] | None" = None


def strings(path: str, source: str) -> list[Passage]:
    reader = _Strings(path)
    reader.statements(reader.atoms(source, 1))
    return reader.passages


class _Strings:
    def __init__(self, path: str) -> None:
        self.passages: list[Passage] = []
        self._named: dict[str, Passage] = {}
        self._path, self._python, self._function = path, path.endswith(PYTHON), ""

    def atoms(self, source: str, line: int) -> list[Atom]:
        stack: list[tuple[str, list[Atom]]] = [("", [])]
        at = 0
        for token in (_PYTHON if self._python else _OTHER).finditer(source):
            line, at = line + source.count("\n", at, token.start()), token.start()
            text, (closer, atoms) = token[0], stack[-1]
            if text == closer:
                stack.pop()
            elif text in _CLOSERS and len(stack) < DEEPEST:
                stack.append((_CLOSERS[text], []))
                atoms.append(Atom(text, line, inside=stack[-1][1]))
            elif token.lastgroup and (text != "\n" or not closer or (closer == "}" and not self._python)):
                atoms.append(Atom(text, line, token.lastgroup == "literal"))
        return stack[0][1]

    def statements(self, atoms: list[Atom]) -> None:
        for value in self._items(atoms):
            self._keep("", value)

    def _items(self, atoms: list[Atom], lone: bool = True) -> Iterator[list[Fragment]]:
        """The values of a list's items or a call's arguments. One that is given a name becomes a passage instead."""
        for item in _split(atoms if self._python else _without_continuations(atoms), (",", ";", "\n")):
            words = [atom.text for atom in item]
            if defines := [at for at, word in enumerate(words[:-1]) if word in ("def", "function")]:
                self._function = words[defines[0] + 1]
            plain = words[: words.index("?")] if "?" in words else words
            at = max((at for at, word in enumerate(plain) if word in ("=", "+=", ":", ":=", "return")), default=-1)
            # In `const RULES: string = ...`, the name is the word before the colon.
            typed = ":" in words[: max(at, 0)] and words[at] == "=" and words[0] not in ("if", "elif", "else")
            named = words.index(":") if typed else at
            name, value = words[named - 1].strip("\"'") if named > 0 else "", item[at + 1 :]
            if len(value) == 2 and (call := _APPENDS.fullmatch(value[0].text)):
                self._append(call[1], [self._newline(value[0]), *self._operand(value[1:])])
            elif at >= 0 and words[at] == "+=":
                self._append(name, self._expression(value))
            elif _passes_through(name, value) and name in self._named and words[at] == "=":
                self._keep("", self._expression(value))
            elif at < 0 or (name in _CONTENT and not lone):
                yield self._expression(value)
            else:
                self._keep(self._function if words[at] == "return" else name, self._expression(value))

    def _expression(self, atoms: Sequence[Atom]) -> list[Fragment]:
        words = [atom.text for atom in atoms]
        if self._python and {"if", "for"}.intersection(words[1:]):
            branches = [_split(it, ("if", "for"))[0] for it in _split(atoms, ("else",))]
        elif "?" in words:
            branches = _split(atoms, ("?", ":"))[1:]
        else:
            return [part for operand in _split(atoms, ("+",)) if operand for part in self._operand(operand)]
        opening = Fragment("open", "{}", self._path, atoms[0].line)
        between = [opening._replace(kind="else"), opening._replace(kind="text", text="\n")]
        first, *others = [self._expression(branch) for branch in branches]
        rest = [part for other in others for part in (*between, *other)]
        return [opening, *first, *rest, opening._replace(kind="close")]

    def _operand(self, atoms: Sequence[Atom]) -> list[Fragment]:
        """Literals side by side, a list, or a call that is given one text. Anything else is one placeholder."""
        joins = any(atom.text.rpartition(".")[2] == "join" for atom in atoms)
        first, *others = [self._bracketed(atom) for atom in atoms if atom.inside is not None] or [[]]
        literal = [part for atom in atoms if atom.literal for part in self._literal(atom)]
        texts = [it for it in first if _is_prose(it) or any(_TO_TEXT.fullmatch(atom.text) for atom in atoms)]
        if atoms[0].literal and not joins:
            value, unused = literal, first
        elif joins or atoms[0].text == "[" or (atoms[0].inside and len(first) == 1):
            value, unused = [part for item in first for part in (self._newline(atoms[0]), *item)][1:], []
        elif len(texts) == 1:
            value, unused = texts[0], [it for it in first if it is not texts[0]]
        else:
            value, unused = [], [*first, literal]
        own = [*atoms, *(atom for it in atoms for atom in it.inside or ())]
        if any(_MESSAGE.fullmatch(atom.text) for atom in own) and len(own) > 1:
            value, unused = [], [*unused, value]
        for other in (*unused, *(item for items in others for item in items)):
            self._keep("", other)
        files = (atom.text[1:-1] for atom in own if atom.literal and _FILE.fullmatch(atom.text))
        return value or [Fragment("placeholder", "{}", self._path, atoms[0].line, (atoms[0].text, *files))]

    def _bracketed(self, brackets: Atom) -> list[list[Fragment]]:
        atoms = brackets.inside or []
        if any(atom.text in ("\n", ";") for atom in atoms) and not any(atom.text == "," for atom in atoms):
            self.statements(atoms)
            return []
        return [item for item in self._items(atoms, lone=False) if item]

    def _literal(self, atom: Atom) -> Iterator[Fragment]:
        prefix, quote, body = _LITERAL.fullmatch(atom.text).groups()  # type: ignore[union-attr]
        raw, formatted = "r" in prefix.lower(), bool({*prefix.lower()} & {"f", "t"})
        pattern = _OTHER_FIELD if quote == "`" else _PYTHON_FIELD if formatted else None
        fields = [it for it in pattern.finditer(body) if it["field"]] if pattern else []
        at, line = 0, atom.line
        for field in *fields, None:
            text = body[at : field.start() if field else None].replace("\n", "\r\n")
            text = text.replace("{{", "{").replace("}}", "}") if formatted else text
            yield from parts(text if raw else unescaped(text), self._path, line)
            line += text.count("\r")
            if field:
                value = self._expression([it for it in self.atoms(field["field"][1:-1], line) if it.text != "\n"])
                whole = Fragment("placeholder", field[0], self._path, line, value[0].names if value else ())
                yield from value if _is_prose(value) else [whole]
                at, line = field.end(), line + field[0].count("\n")

    def _newline(self, atom: Atom) -> Fragment:
        return Fragment("text", "\n", self._path, atom.line)

    def _keep(self, name: str, value: list[Fragment]) -> None:
        if value or name:
            self.passages.append(passage := Passage(name, [*value]))
            self._named[name] = passage

    def _append(self, name: str, value: list[Fragment]) -> None:
        """The statement may be in a condition or a loop, so its text may not be sent."""
        if name not in self._named:
            self._keep(name, [])
        if name and value:
            opening = Fragment("open", "", self._path, value[0].line)
            self._named[name].parts.extend([opening, *value, opening._replace(kind="close")])


def _split(atoms: Sequence[Atom], separators: Container[str]) -> list[list[Atom]]:
    found: list[list[Atom]] = [[]]
    for atom in atoms:
        if atom.text in separators:
            found.append([])
        else:
            found[-1].append(atom)
    return found


def _without_continuations(atoms: list[Atom]) -> list[Atom]:
    words = ["", *(atom.text for atom in atoms), ""]
    return [
        atom
        for before, atom, after in zip(words, atoms, words[2:], strict=False)
        if atom.text != "\n" or not (before in _CONTINUES or after in _CONTINUES)
    ]


def _passes_through(name: str, value: Sequence[Atom]) -> bool:
    """As in `prompt = fill(prompt, state)`, after which later text is still added to the same passage."""
    return len(value) == 2 and any(atom.text == name for atom in value[1].inside or ())


def _is_prose(value: Sequence[Fragment]) -> bool:
    """As opposed to a key, a path or the format of a date."""
    return any(part.kind == "text" and re.search(r"[^\W\d]{2}\W* \W*\w\w|[^\x00-\x7f]{4}", part.text) for part in value)
