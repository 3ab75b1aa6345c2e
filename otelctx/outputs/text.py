"""Users' text, made safe to show."""


def printable(text: str) -> str:
    """Spell out line breaks, terminal escapes and other invisible characters, so that none of them acts."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
