"""What the runner grants its clients."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class RunnerSettings:
    """Sizes are in bytes, and times in seconds."""

    max_body_size: int = 16 * 2**20
    max_connections: int = 10_000
    read_timeout: float = 30
    write_timeout: float = 30
    # Longer than a load balancer's usual minute, so that it never reuses what we are closing.
    keep_alive_timeout: float = 75
    shutdown_timeout: float = 5
