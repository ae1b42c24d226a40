"""Reading the options that users pass, so that a slip shows at once."""

from collections.abc import Iterable
from typing import Any, get_type_hints


def expect(option: str, value: object, kind: Any, wanted: str) -> None:
    """Refuse an option of the wrong type now, since it would fail obscurely when it is used."""
    if not isinstance(value, kind):
        raise TypeError(f"`{option}` takes {wanted}, not {type(value).__name__}")


def expect_numbers(settings: object) -> None:
    """For a class of settings: each field that is annotated as a number must hold one."""
    for name, hint in get_type_hints(type(settings)).items():
        if hint in (int, float):
            expect(name, getattr(settings, name), int | float, "a number (math.inf for no limit)")


def words(value: Iterable[str]) -> frozenset[str]:
    """Names or scopes. A lone string is a list of words, as in OAuth, and not of letters."""
    return frozenset(value.split() if isinstance(value, str) else value)
