// An ordinary stdio server on the TypeScript SDK: node node_server.mjs 1|2
import * as z from "zod";

const first = process.argv[2] === "1";
const { McpServer } = await import(
  first ? "@modelcontextprotocol/sdk/server/mcp.js" : "@modelcontextprotocol/server"
);
const text = (value) => ({ content: [{ type: "text", text: value }] });

function build() {
  const server = new McpServer({ name: "ordinary", version: "1" });
  server.registerTool("echo", { inputSchema: z.object({ text: z.string() }) }, (args) =>
    text(args.text),
  );
  server.registerTool(
    "work",
    { inputSchema: z.object({ ms: z.number().min(0).max(60_000) }) },
    async ({ ms }) => {
      await new Promise((resolve) => setTimeout(resolve, ms));
      return text("done");
    },
  );
  return server;
}

if (first) {
  const { StdioServerTransport } = await import("@modelcontextprotocol/sdk/server/stdio.js");
  await build().connect(new StdioServerTransport());
} else {
  (await import("@modelcontextprotocol/server/stdio")).serveStdio(build);
}
