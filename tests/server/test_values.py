"""Values that JSON has no exact form for arrive as they were meant, or are refused."""

import enum
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from functools import reduce
from typing import Annotated, NewType, TypedDict

import pytest
from msgspec import Raw

from trio_mcp import Context, EncodeError, MCPError, ToolError, testing, types

DIGITS = "1.123456789012345678900"
IMAGE = types.ImageContent.from_bytes(b"x", "image/png")


@dataclass
class User:
    id: int


@dataclass
class Row(User):
    password: str = "secret"


@dataclass
class Order:
    total: float = 7


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (tuple[User, types.ImageContent], (Row(1), IMAGE)),
        (tuple[str, User, Order, types.ImageContent], ("a", Row(1), Order(2), IMAGE)),
        (list[User | types.ImageContent], [IMAGE, Row(1)]),
        (list[User] | list[types.ImageContent], [Row(1)]),
        (Iterable[User | types.ContentBlock], [Row(1), IMAGE]),
        (Annotated[list[User | types.ContentBlock] | None, "rows"], [Row(1)]),
    ],
)
async def test_a_class_beside_a_block_sends_only_its_declared_fields(server, hint, value):
    @server.tool
    async def show() -> hint:
        return value

    async with testing.connect(server) as client:
        result = await client.call_tool("show")
    assert '{"id":1}' in result.text and "secret" not in repr(result)
    assert (IMAGE in result.content) == (IMAGE in value)


@pytest.mark.parametrize(
    "hint", [dict[str, User | types.ImageContent], User | Order | bytes, User | dict[str, int]]
)
def test_a_hint_that_cannot_say_which_fields_to_send_is_refused(server, hint):
    def show() -> hint: ...

    for register in (server.tool, server.resource("a://b"), server.method("a/b")):
        with pytest.raises(TypeError, match="tag=True"):
            register(show)


@pytest.mark.parametrize(
    "arguments",
    [
        f'{{"prices": [{DIGITS}]}}',
        f'{{"prices": [{DIGITS}], "count": null}}',
        f'{{"prices": "[{DIGITS}]", "count": 1.0}}',
    ],
)
async def test_a_decimal_keeps_its_digits(server, arguments):
    @server.tool
    async def pay(prices: list[Decimal], count: int = 1) -> str:
        return str(prices[0]) * count

    assert (await server.tools.call("pay", arguments)).text == DIGITS
    async with testing.connect(server) as client:
        params = {"name": "pay", "arguments": Raw(arguments)}
        assert (await client.request("tools/call", params, types.CallToolResult)).text == DIGITS


@pytest.mark.parametrize("text", ["NaN", "sNaN", "-Infinity"])
async def test_a_decimal_argument_is_finite_though_its_default_need_not_be(server, text):
    @dataclass
    class Range:
        most: Decimal = Decimal("Infinity")

    @server.tool
    async def pay(prices: list[Decimal], within: Range | None = None, km: float = math.inf) -> str:
        return str(within.most)

    assert (await server.tools.call("pay", {"prices": ["1"], "within": {}})).text == "Infinity"
    with pytest.raises(MCPError, match=r"\$.prices\[1\]` is not a finite"):
        await server.tools.call("pay", {"prices": ["1", text]})

    @server.tool
    async def rate(by_size: dict[float, Decimal]) -> None: ...

    with pytest.raises(MCPError, match="is not a finite"):
        await server.tools.call("rate", {"by_size": {"1": text}})


async def test_a_tools_own_schema_asserts_the_formats_that_its_draft_does(server):
    schema = {"type": "object", "properties": {"to": {"type": "string", "format": "email"}}}
    schema["$schema"] = "http://json-schema.org/draft-07/schema#"
    server.tool(lambda to: to, name="mail", input_schema=schema)
    with pytest.raises(MCPError, match="email"):
        await server.tools.call("mail", {"to": "nonsense"})


class Right(enum.Flag):
    READ = 1
    WRITE = 2


@pytest.mark.parametrize(
    ("hint", "good", "bad"), [(Decimal, Decimal(0), 0), (Right, Right.READ, Right(3))]
)
async def test_a_result_that_only_the_decoder_would_take_is_an_error(server, hint, good, bad):
    @server.tool
    async def get(is_good: bool) -> hint:
        return good if is_good else bad

    async with testing.connect(server) as client:
        await client.list_tools()
        await client.call_tool("get", {"is_good": True})
        with pytest.raises(ToolError, match=r"output schema.*\$.result"):
            await client.call_tool("get", {"is_good": False})


async def test_a_nan_never_becomes_a_default_or_null(server, era):
    @server.prompt
    @server.tool
    async def pay(amount: float = 100) -> str:
        return str(amount)

    @server.tool
    async def whole() -> types.CallToolResult:
        return types.CallToolResult([], {"mean": math.nan})

    @server.method("a/mean")
    async def mean() -> dict[str, float]:
        return {"mean": math.nan}

    @server.tool
    async def ask(ctx: Context) -> str:
        return repr(await ctx.elicit("How much?", Order))

    async with testing.connect(server, era=era, answers=[{"total": math.nan}]) as client:
        await server.tools.add_from(client, prefix="remote", include=["pay"])
        for name in ("pay", "remote_pay"):
            with pytest.raises(EncodeError, match=r"arguments\.amount"):
                await server.tools.call(name, {"amount": math.nan})
        with pytest.raises(EncodeError, match=r"arguments\.amount"):
            await client.get_prompt("pay", {"amount": math.inf})
        with pytest.raises(ToolError, match=r"result\.mean"):
            await client.call_tool("whole")
        with pytest.raises(MCPError, match=r"result\.mean"):
            await client.request("a/mean")
        with pytest.raises(EncodeError if era == "modern" else ToolError):
            await client.call_tool("ask")


async def test_a_prompts_arguments_arrive_as_a_tools_would(server):
    @server.prompt
    async def bill(price: str, day: date, ids: list[int], note: str = "none") -> str:
        return f"{price} {day} {ids} {note}"

    arguments = {"price": Decimal("1.10"), "day": date(2024, 1, 2), "ids": [1], "note": None}
    async with testing.connect(server) as client:
        assert (await client.get_prompt("bill", arguments)).text == "1.10 2024-01-02 [1] none"


async def test_progress_takes_any_kind_of_number(server):
    @server.tool
    async def work(ctx: Context) -> None:
        await ctx.progress(Decimal("0.5"), Decimal(2))

    steps = []
    async with testing.connect(server) as client:
        await client.call_tool("work", on_progress=lambda *step: steps.append(step))
    assert steps == [(0.5, 2, None)]


type Money = Decimal
type Maybe[T] = T | None
type Same[T] = T
type Pairs[K, V] = dict[V, K]
type Pictures = list[types.ImageContent]
type Call = Context
type Tree = list[Tree] | int
Price = NewType("Price", Money)


@pytest.mark.parametrize("hint", [Money, Price, Maybe[Money], Same[Decimal]])
async def test_a_decimal_behind_an_alias_is_finite_too(server, hint):
    @server.tool
    async def pay(amount: hint) -> None: ...

    await server.tools.call("pay", {"amount": "1.5"})
    with pytest.raises(MCPError, match="not a finite"):
        await server.tools.call("pay", {"amount": "NaN"})


@pytest.mark.parametrize(
    ("hint", "value", "kinds", "structured"),
    [
        (Same[str], "a", ["text"], None),
        (Pictures, [IMAGE], ["image"], None),
        (Maybe[Pictures], [IMAGE], ["image"], None),
        (Pairs[User, str], {"a": Row(1)}, ["text"], {"a": {"id": 1}}),
    ],
)
async def test_an_alias_stands_for_its_value(server, hint, value, kinds, structured):
    @server.tool
    async def get(ctx: Call) -> hint:
        return value

    result = await server.tools.call("get")
    assert ([block.type for block in result.content], result.structured_content) == (
        kinds,
        structured,
    )


@dataclass
class Account:
    is_admin: bool = field(default=False, init=False)


class Open(TypedDict, extra_items=int):
    name: str


@dataclass
class Box[T = User]:
    item: T


@dataclass
class AccountBox(Box[Account]): ...


@dataclass
class Bound[T: Account]:
    item: T


type Accounts = list[Account]
type Many[*Ts] = tuple[*Ts]


@pytest.mark.parametrize(
    ("hint", "message"),
    [
        *((hint, "is_admin") for hint in (Accounts, AccountBox, Bound)),
        (Tree, "refer to itself"),
        (Open, "extra_items"),
        (list[Box], "needs its type arguments"),
        (Many[int, str], "any number of types"),
    ],
)
def test_a_hint_that_would_not_be_kept_to_is_refused(server, hint, message):
    async def take(value: hint) -> None: ...

    with pytest.raises(TypeError, match=message):
        server.tool(take)


async def test_an_answer_is_checked_as_an_argument_is(server):
    @server.tool
    async def ask(ctx: Context) -> str:
        with pytest.raises(TypeError, match="is_admin"):
            await ctx.elicit("Who?", Account)
        return str(await ctx.elicit("How much?", Same[Decimal]))

    async with testing.connect(server, answers=["1.50", "NaN"]) as client:
        assert (await client.call_tool("ask")).text == "1.50"
        with pytest.raises(MCPError, match="not a finite"):
            await client.call_tool("ask")


async def test_a_default_that_only_holds_something_mutable_is_copied(server):
    @server.tool
    async def grow(lists: frozendict[str, list[int]] = frozendict(a=[])) -> int:
        lists["a"].append(1)
        return len(lists["a"])

    assert [(await server.tools.call("grow")).text for _ in range(2)] == ["1", "1"]


async def test_a_value_may_be_deeper_than_pythons_calls(server):
    def deep(inner):
        return reduce(lambda value, _: [value], range(2000), inner)

    @server.tool
    async def pay(amount: Decimal, notes: object) -> str:
        return str(amount)

    async with testing.connect(server) as client:
        assert (await client.call_tool("pay", {"amount": "1", "notes": deep(None)})).text == "1"
        with pytest.raises(EncodeError, match="finite"):
            await client.call_tool("pay", {"amount": "1", "notes": deep(math.nan)})


async def test_a_prompts_number_keeps_its_digits(server):
    server.prompt(lambda price, unit: f"{price} {unit}", name="quote")
    async with testing.connect(server) as client:
        result = await client.get_prompt("quote", {"price": Raw(DIGITS), "unit": "€", "none": None})
    assert result.text == f"{DIGITS} €"
