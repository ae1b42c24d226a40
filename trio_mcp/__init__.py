"""A Trio-native Model Context Protocol client and server.

The names are listed in `__init__.pyi`. They load on first use, so that `trio_mcp.codec` imports no
Trio and a stdio server no HTTP.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
# A star import must not replace the program's own `types` or `__version__`.
__all__ = sorted({*__all__} - {"__version__", "auth", "codec", "testing", "types"})
