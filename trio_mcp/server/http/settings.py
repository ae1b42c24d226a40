"""The keywords that `asgi_app` and `serve_http` share."""

from collections.abc import Collection
from dataclasses import dataclass

from ..._httpd.settings import RunnerSettings
from ..._misuse import expect_numbers


@dataclass(frozen=True, kw_only=True)
class Settings(RunnerSettings):
    path: str = "/mcp"
    health_path: str | None = "/health"
    #: The endpoint's URL as clients spell it, when a proxy stands in between.
    public_url: str | None = None
    #: Serve beyond loopback although the server has no `auth`.
    allow_anonymous: bool = False
    allowed_hosts: Collection[str] = ()
    #: Web pages that may call the server. They get CORS headers.
    allowed_origins: Collection[str] = ()
    max_sessions: int = 10_000
    #: Seconds that a legacy session lasts with no request or stream open.
    session_timeout: float = 3600
    #: Bytes of events that are kept, over all legacy sessions, for clients that resume.
    max_replay_size: int = 32 * 2**20
    #: Seconds between the comments that keep a quiet response alive.
    ping_interval: float = 15

    def __post_init__(self) -> None:
        expect_numbers(self)
        for path in (self.path, self.health_path or "/"):
            if not path.startswith("/"):
                raise ValueError(f"A path starts with a slash, and {path!r} does not.")
        for name, value in vars(self).items():
            if type(value) in (int, float) and not value > 0:
                raise ValueError(f"{name} must be above zero.")
