"""Which capability a message needs, and whether a peer has it.

A capability is named by its path, as in "elicitation.url". "tasks" names the tasks extension.
"""

from collections.abc import Iterable

from .. import types
from ..errors import CapabilityError
from .revisions import ASKING, LISTS, TASKS

_ELICITATION = {"elicitation", "elicitation.form", "elicitation.url"}
_SAMPLING = {"sampling", "sampling.context", "sampling.tools"}
OF_CLIENT = frozenset({*_ELICITATION, *_SAMPLING, "roots", "tasks"})
# A server's capability is the first word of its methods, with one exception.
FOR_METHOD = {method: method.partition("/")[0] for method in ASKING | LISTS}
FOR_METHOD["completion/complete"] = "completions"


def has(declared: types.ClientCapabilities | types.ServerCapabilities, name: str) -> bool:
    """An empty object means that a capability is there."""
    if name == "tasks":
        return TASKS in (declared.extensions or ())
    head, _, rest = name.partition(".")
    value = getattr(declared, head)
    if value is None or not rest:
        return value is not None
    if rest == "form" and value.url is None:
        return True
    return getattr(value, rest) not in (None, False)


def for_question(request: types.InputRequest) -> str:
    params = request.params
    if isinstance(params, types.ElicitRequestParams):
        return f"elicitation.{params.mode or 'form'}"
    if isinstance(params, types.CreateMessageRequestParams):
        return "sampling.tools" if params.tools or params.tool_choice else "sampling"
    return "roots"


def require(declared: types.ClientCapabilities, names: Iterable[str]) -> None:
    """Raise the spec's error for the capabilities among `names` that a client lacks."""
    if not (missing := [name for name in names if not has(declared, name)]):
        return
    required: dict[str, types.JSONObject] = {}
    for name in missing:
        head, _, rest = name.partition(".") if name != "tasks" else ("extensions", "", TASKS)
        required.setdefault(head, {}).update({rest: {}} if rest else {})
    raise CapabilityError(
        f"The client lacks the capability {', '.join(missing)}", {"requiredCapabilities": required}
    )
