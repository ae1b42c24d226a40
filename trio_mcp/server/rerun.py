"""Asking without keeping anything: the body starts again each round, with the earlier answers."""

import os
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from functools import cached_property
from hashlib import sha256
from typing import Any

import msgspec
import trio
lazy from cryptography.fernet import Fernet, InvalidToken, MultiFernet

from .. import codec, types
from ..errors import INTERNAL_ERROR, InvalidParamsError, RPCError
from .calls import Body, fingerprint
from .context import RequestContext

_MIN_KEY_LENGTH = 32
_MAX_SETBACKS = 3
# By key: the digest of a question, unless it is yet to be asked, and its answer if it has one.
_Asked = dict[str, tuple[str | None, types.JSONObject | None]]


class _State(msgspec.Struct, array_like=True):
    request: str
    prefix: str
    expires: float
    asked: _Asked
    # Rounds in a row in which an answer was of no use, because its question had changed.
    setbacks: int


class Reruns:
    """The first key seals, and any opens. Without keys, only this process and its forks can."""

    def __init__(self, keys: Sequence[str | bytes], ttl: float) -> None:
        keys = [keys] if isinstance(keys, str | bytes) else keys
        if any(len(key) < _MIN_KEY_LENGTH for key in keys):
            raise ValueError(f"Each of `state_keys` needs at least {_MIN_KEY_LENGTH} characters")
        self._is_private = not keys
        self._keys = [key.encode() if isinstance(key, str) else key for key in keys]
        self._keys = self._keys or [os.urandom(_MIN_KEY_LENGTH)]
        self._ttl = ttl

    async def run(self, ctx: RequestContext, body: Body) -> Any:
        request, given = fingerprint(ctx), ctx.known_params.input_responses or {}
        known: _Asked = {key: (None, answer) for key, answer in given.items()}
        setbacks = 0
        if (sealed := ctx.known_params.request_state) is not None:
            last = self._open(sealed, request)
            known = {
                k: (d, given.get(k) if old is None else old) for k, (d, old) in last.asked.items()
            }
            setbacks = last.setbacks
        replay = _Replay(known)
        ctx.asker = replay.ask
        try:
            with replay.scope:
                result = await body()
        finally:
            ctx.asker = None
        if not replay.missing:
            return result
        setbacks = setbacks + 1 if replay.has_discarded else 0
        if setbacks >= _MAX_SETBACKS:
            text = "A `rerun=True` function must ask the same each round, but its question changes"
            raise RPCError(INTERNAL_ERROR, text)
        # A key of its own makes the worker put its name on the state, so that the retry finds it.
        prefix = f"{ctx.session.runtime.worker.id}." if self._is_private else ""
        state = _State(request, prefix, time.time() + self._ttl, replay.asked, setbacks)
        sealed = prefix + self._fernet.encrypt(codec.encode(state)).decode()
        return types.InputRequiredResult(replay.missing, sealed)

    def _open(self, sealed: str, request: str) -> _State:
        try:
            token = sealed.rpartition(".")[2].encode()
            state = codec.parse(self._fernet.decrypt(token), _State)
            # Base64 decoding skips stray characters, which would let an altered state pass.
            intact = state.prefix + urlsafe_b64encode(urlsafe_b64decode(token)).decode()
        except InvalidToken, ValueError:
            raise InvalidParamsError(
                "The requestState was altered, or sealed by a server with other `state_keys`"
            ) from None
        if sealed != intact or state.request != request or state.expires < time.time():
            raise InvalidParamsError("The requestState has expired, or is not this request's")
        return state

    @cached_property
    def _fernet(self) -> Any:
        return MultiFernet([Fernet(urlsafe_b64encode(sha256(k).digest())) for k in self._keys])


class _Replay:
    def __init__(self, known: _Asked) -> None:
        self._known = known
        self.scope = trio.CancelScope()
        self.asked: _Asked = {}
        self.has_discarded = False
        self.missing: types.InputRequests = {}

    async def ask(self, requests: types.InputRequests) -> types.InputResponses:
        answers = {}
        for key, request in requests.items():
            digest = sha256(codec.encode(request)).hexdigest()[:32]
            # An answer counts only for the very question that it was given to.
            answered, answer = self._known.get(key, (None, None))
            if answer is None or answered not in (None, digest):
                self.missing[key] = request
                self.has_discarded |= answer is not None
            else:
                answers[key] = answer
            self.asked[key] = (digest, answers.get(key))
        if len(answers) < len(requests):
            # The body could swallow an exception, but not a cancellation.
            self.scope.cancel()
            await trio.sleep_forever()
        return answers
