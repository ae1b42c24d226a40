// A server on the official TypeScript SDK. Its flags are described in __init__.py.
import { randomUUID } from "node:crypto";
import { parseArgs } from "node:util";
import * as mcp from "@modelcontextprotocol/server";
import * as z from "zod";

const { values: flags } = parseArgs({
  options: { tour: { type: "boolean" }, json: { type: "boolean" }, port: { type: "string" } },
});

const text = (value) => ({ content: [{ type: "text", text: value }] });

async function report(ctx, progress, total) {
  const progressToken = ctx.mcpReq._meta?.progressToken;
  if (progressToken === undefined) return;
  await ctx.mcpReq.notify({
    method: "notifications/progress",
    params: { progressToken, progress, total },
  });
}

// Over HTTP the SDK builds a server for each request, so schemas and state live out here.
const ADD = {
  description: "Add two numbers.",
  inputSchema: z.object({ a: z.int(), b: z.int() }),
  outputSchema: z.object({ result: z.int() }),
};
const ECHO = { description: "Return the text.", inputSchema: z.object({ text: z.string() }) };
const COUNT = {
  description: "Report each step as progress.",
  inputSchema: z.object({ steps: z.int() }),
};
const stopped = Promise.withResolvers();
let grown = false;
let modernHandler;

function build() {
  const server = new mcp.McpServer({ name: "peer", version: "1.0" });
  server.registerTool("add", ADD, async ({ a, b }) => ({
    content: [{ type: "text", text: String(a + b) }],
    structuredContent: { result: a + b },
  }));
  server.registerTool("echo", ECHO, async (args) => text(args.text));
  server.registerTool("count", COUNT, async ({ steps }, ctx) => {
    for (let step = 1; step <= steps; step++) await report(ctx, step, steps);
    return text("done");
  });
  if (flags.tour) addTour(server);
  return server;
}

function ask(ctx, request, describe) {
  const answer = ctx.mcpReq.inputResponses?.answer;
  return answer ? text(describe(answer)) : mcp.inputRequired({ inputRequests: { answer: request } });
}

function addTour(server) {
  const tool = (name, handler) => server.registerTool(name, {}, handler);
  const addGrown = () => tool("grown", async () => text("grown"));

  tool("fail", async () => ({ ...text("It went wrong."), isError: true }));
  tool("hang", async (ctx) => {
    ctx.mcpReq.signal.addEventListener("abort", stopped.resolve);
    await report(ctx, 0);
    await stopped.promise;
    return text("too late");
  });
  tool("hang_stopped", () => stopped.promise.then(() => text("stopped")));
  tool("greet", async (ctx) => {
    const requestedSchema = z.object({ name: z.string() });
    const request = mcp.inputRequired.elicit({ message: "Who are you?", requestedSchema });
    return ask(ctx, request, (answer) => `Hello, ${answer.content.name}`);
  });
  server.registerTool("sample", { inputSchema: ECHO.inputSchema }, async (args, ctx) => {
    const messages = [{ role: "user", content: { type: "text", text: args.text } }];
    const request = mcp.inputRequired.createMessage({ messages, maxTokens: 50 });
    return ask(ctx, request, (answer) => answer.content.text);
  });
  tool("roots", async (ctx) =>
    ask(ctx, mcp.inputRequired.listRoots(), ({ roots }) => roots.map((r) => r.uri).join(" ")),
  );
  tool("grow", async () => {
    grown = true;
    addGrown();
    modernHandler?.notify.toolsChanged();
    return text("grown");
  });
  if (grown) addGrown();

  const contents = (uri, value) => ({ contents: [{ uri: uri.href, text: value }] });
  server.registerResource("welcome", "note://welcome", {}, async (uri) => contents(uri, "Welcome"));
  const shout = new mcp.ResourceTemplate("shout://{word}", { list: undefined });
  server.registerResource("shout", shout, {}, async (uri, { word }) =>
    contents(uri, word.toUpperCase()),
  );
  server.registerPrompt("review", { argsSchema: z.object({ code: z.string() }) }, ({ code }) => ({
    messages: [{ role: "user", content: { type: "text", text: `Review ${code}` } }],
  }));
}

async function serveHttp(port) {
  const { createServer } = await import("node:http");
  const { toNodeHandler, NodeStreamableHTTPServerTransport } = await import(
    "@modelcontextprotocol/node"
  );
  const responseMode = flags.json ? "json" : "auto";
  modernHandler = mcp.createMcpHandler(build, { responseMode, maxSubscriptions: 10_000 });
  const serveModern = toNodeHandler(modernHandler);
  const sessions = new Map();

  async function serveLegacy(request, response) {
    const id = request.headers["mcp-session-id"];
    if (id && !sessions.has(id)) return response.writeHead(404).end();
    let transport = sessions.get(id);
    if (!transport) {
      transport = new NodeStreamableHTTPServerTransport({
        sessionIdGenerator: randomUUID,
        enableJsonResponse: flags.json,
        onsessioninitialized: (opened) => sessions.set(opened, transport),
        onsessionclosed: (closed) => sessions.delete(closed),
      });
      await build().connect(transport);
    }
    await transport.handleRequest(request, response);
  }

  createServer((request, response) => {
    const modern = request.headers["mcp-protocol-version"] >= "2026-07-28";
    (modern ? serveModern : serveLegacy)(request, response);
  }).listen(port, "127.0.0.1");
}

if (flags.port) {
  await serveHttp(Number(flags.port));
} else {
  (await import("@modelcontextprotocol/server/stdio")).serveStdio(build);
}
