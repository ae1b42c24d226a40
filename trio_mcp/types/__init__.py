"""The messages of revisions 2024-11-05 to 2026-07-28 as msgspec structs, under the spec's names.

One set serves all revisions: a field that only some of them have is optional.
"""

# ruff: noqa: F403
import typing

import msgspec

from ._base import *
from ._client import *
from ._content import *
from ._lifecycle import *
from ._methods import *
from ._server import *
from ._tasks import *

if not typing.TYPE_CHECKING:
    # Without the helpers that these modules define or import.
    _bases = ("Model", "WithMeta", "Described", "TypedRequest", "TypedNotification")
    _helpers = {*dir(typing), *dir(msgspec), *_bases}
    __all__ = [name for name in dir() if name[0].isupper() and name not in _helpers]

    def __dir__() -> list[str]:
        return __all__
