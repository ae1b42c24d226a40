"""What a file system could make of the text in a URI."""

import re
from posixpath import normpath
from unicodedata import normalize
from urllib.parse import unquote

# A root, a drive, a NUL, or a parent, after which Windows ignores spaces.
_ESCAPE = re.compile(r"\A[/\\]|\A[A-Za-z]:|\0|(?:\A|[/\\])\.\. *(?:[/\\]|\Z)")
# Once decoded these are plain text, so each gives way to a twin that means nothing.
_TWINS = str.maketrans("?#{}", "\uff1f\uff03\uff5b\uff5d")
# No file's name is longer, and to normalize a long run of accents takes quadratic time.
_NAME = re.compile(r"[^/]{1,255}")


def escapes_folder(value: str) -> bool:
    """Whether `value`, joined to a folder, could name something outside it."""
    return _ESCAPE.search(value) is not None


def fold(text: str) -> str:
    """Text without the differences that decoding, or the file system of macOS, would undo."""
    if not (text := unquote(text)).isascii():
        text = _NAME.sub(lambda name: normalize("NFC", name[0]), text)
    return text.casefold().translate(_TWINS)


def folded_spellings(uri: str, prefix: str) -> set[str]:
    """The URIs that a function could take `uri` for, if what follows `prefix` is a path to it."""
    rest = fold(uri.removeprefix(prefix).partition("?")[0])
    paths = (normpath(p) + "/" * p.endswith("/") for p in (rest, rest.replace("\\", "/")))
    return {fold(prefix) + text for text in (rest, *paths)}
