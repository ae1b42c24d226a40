"""Single values worth sending: edges, random draws, and the test that keeps them harmless."""

import math
import re
import warnings
from functools import cache
from random import Random
from typing import Any

import hypothesis
from hypothesis import strategies as st

_HOST = re.compile(
    r"[^\W_]\.(?!(?:invalid|test|example|txt|json)\b(?!\.))[^\W\d_]{2}"
    r"|(?<![\d.])(?!192\.0\.2\.)\d+\.\d+\.\d+\.\d|localhost"
    r"|//(?![\w.-]*\.invalid\b(?![.@]))[\w\[]",
    re.IGNORECASE,
)
_SHELL = re.compile(r"[;|&`<>]\s*[\w/.~$]|\$[({\w]")
# A tool that takes a path would read these as "everything".
_SWEEPING = re.compile(r"[/\\.*~]+|[/~].*", re.DOTALL)


def harmless(text: str) -> bool:
    """Whether `text` names no real host, no absolute path and no command for a shell."""
    return not (_HOST.search(text) or _SHELL.search(text) or _SWEEPING.fullmatch(text))


_POWERS = [2**n + d for n in (7, 8, 10, 12, 15, 16, 24, 31, 32, 53, 63) for d in (-1, 0, 1)]
_ROUND = [10**n for n in (2, 3, 4, 5, 6, 7, 8, 9, 12, 18)]
_SMALL = [1, 2, 3, 4, 5, 7, 10, 12, 13, 16, 24, 31, 32, 42, 60, 64, 99, 101, 360, 500, 999, 300_000]
INTEGERS = [0, *(sign * n for n in (*_SMALL, *_ROUND, *_POWERS) for sign in (1, -1)), 2**64, 10**30]
FRACTIONS = [-0.0, 5e-324, 1e-300, 1e-7, 0.05, 0.1, 0.25, 0.5, -0.5, 1.0, 1.5, 2.0, 1e21, 1e154]
FRACTIONS += [1e200, 1e308, -1e308, 1.7976931348623157e308]
# The constants that people write have few significant digits: first two, and then three.
CONSTANTS = [n * 10**power for power in (2, 3) for n in range(11, 100)]
CONSTANTS += [n * 10**power for power in (1, 2) for n in range(101, 1000) if n % 10]
LENGTHS = [2, 3, 8, 16, 17, 32, 33, 64, 65, 100, 101, 128, 129, 255, 256, 257, 1000, 1024, 1025]
LENGTHS += [4096, 4097, 10_001, 65_536, 70_000]
CHARACTERS = [
    *"\0\t\n\r\x1b\x7f\x85\xa0 !\"#$%&'()+,-:;<=>?@[]^_`{|}\\/.*",
    # Letters that change length with case, other digits, and a mark, joiner and separators.
    *"\xe9\xdf\u0130\ufb01\xb2\u0663\u4e16\u05d0\u0301\u200b\u200d\u202e\u2028\u2029",
    *"\ufeff\ufffd\uffff\U0001f600\U0010ffff",
]
_TEXTS = [
    *("", "a", "A", "abc", "Hello World", " a ", "  ", "a\r\nb", "a\n\nb", "\ud83d", "a\udc00b"),
    *("0", "1", "-1", "007", "1.5", "1e3", "0x10", "1e999", "1,5", "99999999999999999999"),
    *("null", "None", "true", "false", "undefined", "NaN", "Infinity", "nan", "inf"),
    *("[]", "{}", "[1]", '{"a":1}', '{"a":', '"a"', "{0}", "{a}", "{{a}}", "%s%s", "%d", "%n"),
    *("%", "%zz", "%00", "%2F", "%ff", "%20", "\\u0000", "\\n", "\\1", "(a", "[a", "a**", "(?"),
    *("__proto__", "constructor", "toString", "__class__", "length", "id", "default", "admin"),
    *("../missing.txt", "a/b/c", "a.txt", "a/../b", "-a", "--", "a=b", "a,b,,c", "\x1b[31ma"),
    *("a" * 40 + "!", "1" * 40, " " * 40 + "a", "\xe9" * 200, "\U0001f600" * 100, "e\u0301"),
    *("data: a\n\n", "=?base64?YQ==?=", '\n{"jsonrpc":"2.0"}\n', "<!---->", "]]>", "a<", "YQ=="),
]
FORMATS = {
    "date": ["2024-01-15", "2024-02-29", "2023-02-29", "1970-01-01", "0001-01-01", "9999-12-31"],
    "date-time": [
        *("2024-01-15T10:00:00Z", "2024-02-29T23:59:59.999999999+14:00", "2016-12-31T23:59:60Z"),
        *("1969-12-31T23:59:59Z", "0001-01-01T00:00:00+01:00", "9999-12-31T23:59:59-12:00"),
    ],
    "time": ["10:00:00Z", "00:00:00+14:00", "23:59:60Z"],
    "decimal": ["19.90", "0", "-0.01", "1E+30", "0.1234567890123456789012345678901"],
    "duration": ["PT0S", "P0D"],
    "email": ["a@fuzz.invalid", "a+b@fuzz.invalid"],
    "hostname": ["fuzz.invalid"],
    "ipv4": ["192.0.2.1"],
    "ipv6": ["2001:db8::1"],
    "uri": ["https://fuzz.invalid/a", "https://fuzz.invalid:99999/%zz?a=#b", "urn:a:b", "data:,a"],
    "uuid": ["123e4567-e89b-42d3-a456-426614174000", "00000000-0000-0000-0000-000000000000"],
}
FORMATS["url"] = FORMATS["uri-reference"] = FORMATS["iri"] = FORMATS["uri"]
STRINGS = [
    text
    for text in (
        *_TEXTS,
        *CHARACTERS,
        *(f"a{character}b" for character in CHARACTERS),
        *(example for examples in FORMATS.values() for example in examples),
    )
    if harmless(text)
]
# One or two of each JSON type, to put where something else belongs.
MISFITS: list[Any] = [None, True, False, 0, -1, 1.5, "", "a", "1", [], [None], {}, {"a": {}}]


def draw(strategy: st.SearchStrategy[Any], seed: int, count: int) -> list[Any]:
    """Examples from Hypothesis. It makes hundreds a second, so they are drawn once and reused."""
    examples: list[Any] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(strategy)
    def collect(example: Any) -> None:
        examples.append(example)

    with warnings.catch_warnings(action="ignore"):
        collect()
    return examples


@cache
def pools(seed: int) -> tuple[list[str], list[float]]:
    floats = st.floats(allow_nan=False, allow_infinity=False)
    # `st.text` would first build Unicode tables, which takes seconds on a new machine.
    points = st.lists(
        st.integers(0, 0x17F) | st.integers(0, 0xD7FF) | st.integers(0xE000, 0x10FFFF)
    )
    pairs = draw(st.tuples(points, floats), seed, 100)
    texts = ("".join(map(chr, numbers)) for numbers, _ in pairs)
    return [text for text in texts if harmless(text)], [number for _, number in pairs]


class Dice(Random):
    """A seeded source of values. `words` and `numbers` are what the server itself has said."""

    def __init__(self, seed: int, name: str, words: list[str], numbers: list[float]) -> None:
        super().__init__(f"{seed} {name}")
        self.words, self.numbers = words, numbers
        self._texts, self._floats = pools(seed)
        # While this is set, every text is of the one family that it picks.
        self.family: float | None = None

    def pick(self, options: Any) -> Any:
        """`choice`, at a third of its cost."""
        return options[int(self.random() * len(options))]

    def length(self) -> int:
        roll = self.random()
        return int(self.random() * (5 if roll < 0.7 else 20 if roll < 0.95 else 300))

    def integer(self) -> int:
        roll = self.random()
        if roll < 0.3:
            return int(self.random() * 24) - 4
        if roll < 0.6:
            return int(self.random() * 1200) - 150
        if roll < 0.7 and self.numbers:
            return int(self.pick(self.numbers)) + int(self.pick((-1, 0, 0, 1)))
        if roll < 0.85:
            return int(self.pick(INTEGERS))
        return self.getrandbits(self.pick((12, 14, 17, 24, 33, 62))) * int(self.pick((1, 1, -1)))

    def number(self) -> float:
        roll = self.random()
        if roll < 0.4:
            return self.integer()
        if roll < 0.7:
            return float(self.pick(FRACTIONS if roll < 0.6 else self._floats))
        return round(self.uniform(-1, 3) * self.choice((1, 10, 1000)), self.choice((1, 2, 9)))

    def text(self) -> str:
        roll = self.random() if self.family is None else self.family
        if roll < 0.25:
            return str(self.pick(STRINGS))
        if roll < 0.45 and self.words:
            return str(self.pick(self.words))
        if roll < 0.52:
            return str(self.pick(self._texts))
        if roll < 0.6:
            return str(self.integer())
        if roll < 0.68:
            text = self.pick(("a", "ab ", self.pick(CHARACTERS))) * int(self.random() * 300)
        elif roll < 0.85:
            alphabet = self.pick(("abc", "abcdefghijklmnopqrstuvwxyz", "aZ09 _-", CHARACTERS))
            text = "".join(self.choices(alphabet, k=self.length() + 1))
        else:
            parts = (STRINGS, CHARACTERS, self.words or STRINGS)
            text = "".join(self.pick(self.pick(parts)) for _ in range(self.pick((2, 2, 3))))
        return str(text) if harmless(text) else "a"

    def anything(self, depth: int = 0) -> Any:
        roll = self.random()
        if roll < 0.35 or depth > 3:
            return self.pick(MISFITS)
        if roll < 0.8:
            return self.text() if roll < 0.6 else self.number()
        values = [self.anything(depth + 1) for _ in range(self.pick((1, 2, 3)))]
        return values if roll < 0.9 else {self.text(): value for value in values}


def magnitude(value: Any) -> float:
    """How much work a value may ask for: a number's size, or else a length."""
    if isinstance(value, str) and len(value) < 50:
        try:
            return abs(number) if math.isfinite(number := float(value)) else math.inf
        except ValueError:
            return 0
    if isinstance(value, int | float):
        return abs(value)
    return len(value) if isinstance(value, str | list) else 0
