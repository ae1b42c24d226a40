"""Authorization: signing in as a client, and checking tokens as a server.

The names are listed in `__init__.pyi`. They load on first use, because a stdio server imports
`User` and must not pay for HTTP or crypto.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
