// Connect the official TypeScript client to a URL or a command.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

export const MODERN = "2026-07-28";

export async function connect(era, [first, ...args], capabilities = {}) {
  const mode = era === "modern" ? { pin: MODERN } : era;
  const info = { name: "peer", version: "1.0" };
  const client = new Client(info, { capabilities, versionNegotiation: { mode } });
  await client.connect(
    first.includes("://")
      ? new StreamableHTTPClientTransport(new URL(first))
      : new StdioClientTransport({ command: first, args }),
  );
  return client;
}
