"""The server's own words, since handles and magic values are found among them."""

import re

from .values import harmless

_WORD = re.compile(r"[\w][\w.:/@+-]{0,60}\w|\w")
_MAX_WORDS = 600


class Vocabulary:
    """Keeps the earliest words and the latest. The lists change in place, since dice hold them."""

    def __init__(self) -> None:
        self.words: list[str] = []
        self.numbers: list[float] = []

    def hear(self, text: str) -> None:
        for word in _WORD.findall(text[:2000]):
            if word not in self.words and harmless(word):
                self.words.append(word)
                if word.isascii() and word.isdigit() and len(word) < 19:
                    self.numbers.append(int(word))
        del self.words[_MAX_WORDS // 2 : -_MAX_WORDS // 2]
        del self.numbers[_MAX_WORDS // 2 : -_MAX_WORDS // 2]
