"""Matching URIs against RFC 6570 templates, in linear time.

`{name}` matches within a path segment, `{+name}` across segments, and a closing `{?a,b}` takes
optional query parameters. Variables before the one `{+name}` are matched from the left and those
after it from the right, so that nothing is ever tried twice.
"""

import re
from bisect import insort
from collections.abc import Callable, Iterator, Mapping
from heapq import merge
from itertools import count
from typing import Any
from urllib.parse import quote, unquote

_DELIMITER = re.compile(r"[/?#]")


class UriTemplate:
    def __init__(self, text: str, spell: Callable[[str], str] = str) -> None:
        """`spell` rewrites the text between the variables."""
        query = re.search(r"\{\?(\w+(?:,\w+)*)\}$", text)
        self.optional = query[1].split(",") if query else []
        pieces = re.split(r"\{(\+?\w+)\}", text[: query.start()] if query else text)
        self._literals, variables = [*map(spell, pieces[::2])], pieces[1::2]
        self.required = [variable.lstrip("+") for variable in variables]
        self.prefix = self._literals[0]
        spanning = [n for n, variable in enumerate(variables) if variable[0] == "+"]
        if re.search("[{}]", "".join(self._literals)):
            raise ValueError(f"{text}: a template takes {{name}}, {{+name}} and a last {{?a,b}}")
        if len(spanning) > 1 or not all(self._literals[1:-1]):
            raise ValueError(f"{text} is ambiguous: use one {{+name}}, and text between variables")
        if len({*self.required, *self.optional}) < len(self.required) + len(self.optional):
            raise ValueError(f"{text} names a variable twice")
        self._spanning = spanning[0] if spanning else None
        #: Lower for a template that leaves less open.
        self.breadth = -sum(map(len, self._literals)), bool(spanning)
        self.outline = "{}".join(self._literals)
        #: The parts between slashes that every matching URI has too, as they are.
        self.segments = [part for part in self.outline.split("/") if "{" not in part]

    def match(self, uri: str) -> dict[str, str] | None:
        """The decoded value of each variable, or `None` if `uri` does not fit."""
        path, _, query = uri.partition("?") if self.optional else (uri, "", "")
        if (values := self._split(path)) is None:
            return None
        pairs = (pair.partition("=") for pair in query.split("&"))
        found = {name: value for name, _, value in pairs if name in self.optional}
        found.update(zip(self.required, values, strict=True))
        return {name: unquote(value) for name, value in found.items()}

    def fill(self, values: Mapping[str, str]) -> str:
        """The URI for these values, without a query."""
        names = enumerate(self.required)
        texts = [quote(values[name], "/" * (n == self._spanning)) for n, name in names]
        return "".join(map(str.__add__, self._literals, [*texts, ""], strict=True))

    def stray_key(self, uri: str) -> str | None:
        """A query parameter whose value `match` would drop."""
        unused = set(self.optional)
        for pair in filter(None, uri.partition("?")[2].split("&")) if unused else ():
            if (name := pair.partition("=")[0]) not in unused:
                return name
            unused.remove(name)
        return None

    def _split(self, path: str) -> list[str] | None:
        literals = self._literals
        if not self.required:
            return [] if path == self.prefix else None
        if not (path.startswith(literals[0]) and path.endswith(literals[-1])):
            return None
        start, end = len(literals[0]), len(path) - len(literals[-1])
        middle = len(self.required) - 1 if self._spanning is None else self._spanning
        left, right = [], []
        for literal in literals[1 : middle + 1]:
            if (at := path.find(literal, start + 1, end)) < 0:
                return None
            left.append(path[start:at])
            start = at + len(literal)
        for literal in reversed(literals[middle + 1 : -1]):
            if (at := path.rfind(literal, start, end - 1)) < 0:
                return None
            right.append(path[at + len(literal) : end])
            end = at
        values = [*left, path[start:end], *reversed(right)]
        simple = (value for n, value in enumerate(values) if n != self._spanning)
        return values if all(values) and not any(map(_DELIMITER.search, simple)) else None


class TemplateIndex[T]:
    """Each template is filed under its literal start, and there under its rarest segment."""

    def __init__(self) -> None:
        self._filed: dict[str, dict[str | None, list[tuple[Any, UriTemplate, T]]]] = {}
        self._lengths: list[int] = []
        self._numbers = count()

    def add(self, template: UriTemplate, value: T) -> None:
        shelf = self._filed.setdefault(template.prefix, {})
        segment = min(template.segments, key=lambda s: len(shelf.get(s, ())), default=None)
        rank = template.breadth, next(self._numbers)
        insort(shelf.setdefault(segment, []), (rank, template, value))
        self._lengths = sorted({*self._lengths, len(template.prefix)}, reverse=True)

    def remove(self, template: UriTemplate) -> None:
        shelf = self._filed[template.prefix]
        for segment in {None, *template.segments} & shelf.keys():
            shelf[segment] = [entry for entry in shelf[segment] if entry[1] is not template]
            if not shelf[segment]:
                del shelf[segment]
        if not shelf:
            del self._filed[template.prefix]

    def find(self, uri: str) -> tuple[T, dict[str, str]] | None:
        return next(self.matches(uri), None)

    def matches(self, uri: str) -> Iterator[tuple[T, dict[str, str]]]:
        """The longest literal start comes first, then the least breadth, then the first added."""
        segments = {None, *uri.split("/"), uri.partition("?")[0].rpartition("/")[2]}
        for length in self._lengths:
            shelf = self._filed.get(uri[:length], {})
            for _, template, value in merge(*map(shelf.__getitem__, segments & shelf.keys())):
                if (values := template.match(uri)) is not None:
                    yield value, values
