"""Users' text, made safe to show."""

from unicodedata import category

_HIDDEN = ("Cc", "Cf", "Cs", "Zl", "Zp")


def printable(text: str) -> str:
    """Control characters as escapes, so that a name from a file cannot control the terminal or break a line."""
    if text.isprintable():
        return text
    return "".join(ascii(letter)[1:-1] if category(letter) in _HIDDEN else letter for letter in text)
