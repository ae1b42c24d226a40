"""What the official suite expects a server to offer. Run it as `server.py PORT`."""

import io
import sys
import wave
from base64 import b64decode
from typing import Annotated, Literal

import msgspec
import trio

from trio_mcp import Context, Elicit, Roots, RPCError, Sample, Server, ToolError, types

server = Server("trio-mcp-conformance", "1.0")
PNG = b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
)
IMAGE = types.ImageContent.from_bytes(PNG, "image/png")


def form(**fields):
    return msgspec.defstruct("Form", list(fields.items()))


def titled(noun):
    ordinals = enumerate(["First", "Second", "Third"], 1)
    return [{"const": f"value{n}", "title": f"{word} {noun}"} for n, word in ordinals]


NAME = form(name=str)

# Content


@server.tool
async def test_simple_text() -> str:
    """Returns text."""
    return "This is a simple text response for testing."


@server.tool
async def test_image_content() -> types.ImageContent:
    """Returns one red pixel."""
    return IMAGE


@server.tool
async def test_audio_content() -> types.AudioContent:
    """Returns a moment of silence."""
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16))
    return types.AudioContent.from_bytes(file.getvalue(), "audio/wav")


@server.tool
async def test_embedded_resource() -> types.ResourceContents:
    """Returns a resource."""
    text = "This is an embedded resource content."
    return types.ResourceContents("test://embedded-resource", text, mime_type="text/plain")


@server.tool
async def test_multiple_content_types():
    """Returns three kinds of content."""
    uri, text = "test://mixed-content-resource", '{"test":"data","value":123}'
    resource = types.ResourceContents(uri, text, mime_type="application/json")
    return ["Multiple content types test:", IMAGE, resource]


@server.tool
async def test_error_handling() -> str:
    """Fails."""
    raise ToolError("This tool intentionally returns an error for testing")


# Messages before the answer


@server.tool(name="test_logging_tool")
@server.tool(name="test_reconnection")
@server.tool
async def test_tool_with_logging(ctx: Context) -> str:
    """Logs three lines."""
    for line in ("Tool execution started", "Tool processing data", "Tool execution completed"):
        await ctx.log("info", line)
        await trio.sleep(0.05)
    return "Logged."


@server.tool
async def test_tool_with_progress(ctx: Context) -> str:
    """Reports progress."""
    for done in (0, 50, 100):
        await ctx.progress(done, 100)
        await trio.sleep(0.05)
    return "Finished."


@server.tool
async def test_trigger_tool_change() -> str:
    """Announces a new list of tools."""
    server.list_changed("tools")
    return "Announced."


@server.tool
async def test_trigger_prompt_change() -> str:
    """Announces a new list of prompts."""
    server.list_changed("prompts")
    return "Announced."


# Schemas


@server.tool(
    input_schema={
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {
            "address": {
                "$anchor": "addressDef",
                "type": "object",
                "properties": {"street": {"type": "string"}, "city": {"type": "string"}},
            }
        },
        "properties": {
            **{name: {"type": "string"} for name in ("name", "phone", "email")},
            "address": {"$ref": "#/$defs/address"},
            "contactMethod": {"type": "string", "enum": ["phone", "email"]},
        },
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    }
)
async def json_schema_2020_12_tool(**contact) -> str:
    """Tool with JSON Schema 2020-12 features"""
    return f"Got {contact}"


@server.tool
async def in_region(
    region: Annotated[str, msgspec.Meta(extra_json_schema={"x-mcp-header": "Region"})],
) -> str:
    """Has a parameter that a header repeats."""
    return region


# Questions


@server.tool(name="test_missing_capability", requires=["sampling"])
@server.tool
async def test_sampling(ctx: Context, prompt: str = "Hello") -> str:
    """Asks the client's model."""
    return f"LLM response: {(await ctx.sample(prompt, max_tokens=100)).text}"


@server.tool
async def test_elicitation(message: str, ctx: Context) -> str:
    """Asks the user."""
    return f"User response: {await ctx.elicit(message, form(username=str, email=str))}"


class Profile(msgspec.Struct):
    name: str = "John Doe"
    age: int = 30
    score: float = 95.5
    status: Literal["active", "inactive", "pending"] = "active"
    verified: bool = True


@server.tool
async def test_elicitation_sep1034_defaults(ctx: Context) -> str:
    """Asks with defaults."""
    return f"Elicitation completed: {await ctx.elicit('Check your profile.', Profile)}"


@server.tool
async def test_elicitation_sep1330_enums(ctx: Context) -> str:
    """Asks with every kind of choice."""
    plain = {"type": "string", "enum": ["option1", "option2", "option3"]}
    fields = {
        "untitledSingle": plain,
        "titledSingle": {"type": "string", "oneOf": titled("Option")},
        "legacyEnum": {
            "type": "string",
            "enum": ["opt1", "opt2", "opt3"],
            "enumNames": ["Option One", "Option Two", "Option Three"],
        },
        "untitledMulti": {"type": "array", "items": plain},
        "titledMulti": {"type": "array", "items": {"anyOf": titled("Choice")}},
    }
    answer = await ctx.elicit("Choose.", {"type": "object", "properties": fields})
    return f"Elicitation completed: {answer}"


@server.tool(name="test_streaming_elicitation")
@server.tool
async def test_input_required_result_elicitation(ctx: Context) -> str:
    """Asks for a name."""
    answer = await ctx.elicit("What is your name?", NAME, key="user_name")
    return f"Hello, {answer.name if answer else 'stranger'}!"


@server.tool
async def test_input_required_result_sampling(ctx: Context) -> str:
    """Asks for a capital."""
    question = "What is the capital of France?"
    return (await ctx.sample(question, max_tokens=100, key="capital_question")).text


@server.tool
async def test_input_required_result_list_roots(ctx: Context) -> str:
    """Asks for the roots."""
    return ", ".join(root.uri for root in await ctx.roots(key="client_roots"))


@server.tool(name="test_input_required_result_tampered_state", rerun=True)
@server.tool
async def test_input_required_result_request_state(ctx: Context) -> str:
    """Asks for a confirmation."""
    return f"state-ok: {await ctx.elicit('Please confirm', form(ok=bool), key='confirm')}"


@server.tool
async def test_input_required_result_multiple_inputs(ctx: Context) -> str:
    """Asks three things in one round."""
    answers = await ctx.ask(
        Elicit("What is your name?", NAME, key="user_name"),
        Sample("Generate a greeting", max_tokens=50, key="greeting"),
        Roots(key="client_roots"),
    )
    return str(answers)


@server.tool
async def test_input_required_result_multi_round(ctx: Context) -> str:
    """Asks two things in turn."""
    name = await ctx.elicit("Step 1: What is your name?", NAME, key="step1")
    color = await ctx.elicit("Step 2: What is your favorite color?", form(color=str), key="step2")
    return f"{name} likes {color}"


@server.tool
async def test_input_required_result_capabilities(ctx: Context) -> str:
    """Asks whatever the client can answer."""
    questions = {"elicitation": Elicit("Your name?", NAME), "sampling": Sample("Say hello")}
    return str(await ctx.ask(*(q for needed, q in questions.items() if ctx.supports(needed))))


# Tasks


@server.tool
async def greet(name: str) -> str:
    """Is never a task."""
    return f"Hello, {name}!"


@server.tool(task=True)
async def slow_compute(seconds: float = 0, label: str = "") -> str:
    """Takes its time."""
    await trio.sleep(seconds)
    return f"Computed {label}"


@server.tool(task=True, requires=["tasks"])
async def failing_job() -> str:
    """Fails after a while."""
    await trio.sleep(1)
    raise ToolError("The job failed.")


@server.tool(task=True)
async def protocol_error_job() -> str:
    """Ends in a JSON-RPC error."""
    raise RPCError(-32603, "The job broke down.")


@server.tool(task=True)
async def confirm_delete(ctx: Context, filename: str = "") -> str:
    """Asks from inside a task."""
    answer = await ctx.elicit(f"Delete {filename}?", form(confirm=bool))
    return "Deleted." if answer and answer.confirm else "Kept."


@server.tool(task=True)
async def multi_input(ctx: Context) -> str:
    """Asks two things at once from inside a task."""
    return str(await ctx.ask(Elicit("Your name?", NAME), Elicit("Sure?", form(confirm=bool))))


@server.tool(requires=["tasks"])
async def test_tool_with_task(ctx: Context) -> str:
    """Asks, and then goes on as a task."""
    greeting = await test_input_required_result_elicitation(ctx)
    await ctx.detach()
    return greeting


# Resources


@server.resource("test://watched-resource")
@server.resource("test://static-text", mime_type="text/plain")
async def static_text() -> str:
    """Some text."""
    return "This is the content of the static text resource."


@server.resource("test://static-binary", mime_type="image/png")
async def static_binary() -> bytes:
    """One red pixel."""
    return PNG


@server.resource("test://template/{id}/data", mime_type="application/json")
async def data(id: str) -> dict:
    """The data for an id."""
    return {"id": id, "templateTest": True, "data": f"Data for ID: {id}"}


# Prompts


@server.prompt
async def test_simple_prompt() -> str:
    """Has no arguments."""
    return "This is a simple prompt for testing."


@server.prompt
async def test_prompt_with_arguments(arg1: str, arg2: str) -> str:
    """Has two arguments."""
    return f"Prompt with arguments: arg1='{arg1}', arg2='{arg2}'"


@server.prompt
async def test_prompt_with_embedded_resource(resourceUri: str):
    """Embeds a resource."""
    text = "Embedded resource content for testing."
    resource = types.ResourceContents(resourceUri, text, mime_type="text/plain")
    return [resource, "Please process the embedded resource above."]


@server.prompt
async def test_prompt_with_image():
    """Shows an image."""
    return [IMAGE, "Please analyze the image above."]


@server.prompt
async def test_input_required_result_prompt(ctx: Context) -> str:
    """Asks before it answers."""
    question = "What context should the prompt use?"
    return f"Use {await ctx.elicit(question, form(context=str), key='user_context')}"


@server.completion
async def complete(params: types.CompleteRequestParams) -> list[str]:
    return [word for word in ("paris", "park", "party") if word.startswith(params.argument.value)]


if __name__ == "__main__":
    server.run(port=int(sys.argv[1]))
