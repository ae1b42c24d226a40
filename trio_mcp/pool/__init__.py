"""Many servers from an mcpServers file, and proxies that publish servers again."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .pool import Pool as Pool
    from .pool import PoolEvent as PoolEvent
    from .pool import open_pool as open_pool
else:
    __all__ = ["Pool", "PoolEvent", "open_pool"]

    def __getattr__(name):
        # On first use, so that reading a config file imports no client.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from . import pool

        return getattr(pool, name)
