// A client on the official TypeScript SDK: ts_client.mjs ERA TARGET... (see __init__.py).
import { MODERN, connect } from "./ts_connect.mjs";

const [era, ...target] = process.argv.slice(2);
const client = await connect(era, target, { elicitation: { form: {} }, sampling: {}, roots: {} });

client.setRequestHandler("elicitation/create", async () => ({
  action: "accept",
  content: { name: "Ada" },
}));
client.setRequestHandler("sampling/createMessage", async ({ params }) => ({
  role: "assistant",
  content: { type: "text", text: [...params.messages[0].content.text].reverse().join("") },
  model: "mirror",
}));
client.setRequestHandler("roots/list", async () => ({ roots: [{ uri: "file:///project" }] }));

const call = (name, args = {}, options) => client.callTool({ name, arguments: args }, options);
const text = async (name, args) => (await call(name, args)).content[0].text;
const read = async (uri) => (await client.readResource({ uri })).contents[0].text;

async function toolNames() {
  const { tools } = await client.listTools(undefined, { cacheMode: "refresh" });
  return tools.map((tool) => tool.name).sort();
}

async function progress() {
  const seen = [];
  const onprogress = (report) => seen.push([report.progress, report.total]);
  await call("count", { steps: 3 }, { onprogress });
  return seen;
}

async function cancel() {
  const controller = new AbortController();
  const options = { signal: controller.signal, onprogress: () => controller.abort() };
  await call("hang", {}, options).catch((error) => {
    if (!controller.signal.aborted) throw error;
  });
  return text("hang_stopped");
}

async function grow() {
  const changed = Promise.withResolvers();
  client.setNotificationHandler("notifications/tools/list_changed", changed.resolve);
  if (version === MODERN) await client.listen({ toolsListChanged: true });
  await text("grow");
  await changed.promise;
  return (await toolNames()).includes("grown");
}

const version = client.getNegotiatedProtocolVersion();
const failure = await call("fail");
const prompt = await client.getPrompt({ name: "review", arguments: { code: "x" } });
const seen = {
  version,
  tools: await toolNames(),
  add: (await call("add", { a: 20, b: 22 })).structuredContent,
  echo: await text("echo", { text: "h\u00e9\n\u2028\u{1f600}" }),
  fail: failure.isError && failure.content[0].text.includes("It went wrong."),
  progress: await progress(),
  cancel: await cancel(),
  elicit: await text("greet"),
  sample: await text("sample", { text: "abc" }),
  roots: await text("roots"),
  resources: (await client.listResources()).resources.map((each) => each.uri),
  templates: (await client.listResourceTemplates()).resourceTemplates.map((t) => t.uriTemplate),
  read: [await read("note://welcome"), await read("shout://hey")],
  prompts: (await client.listPrompts()).prompts.map((each) => each.name),
  prompt: prompt.messages[0].content.text,
  change: await grow(),
};
await client.close();
console.log(JSON.stringify(seen));
