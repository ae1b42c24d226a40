// The TypeScript twin of client.py, with its `add` job only: client.mjs ERA TARGET...
import { createInterface } from "node:readline";
import { connect } from "../../tests/peers/ts_connect.mjs";

const [era, ...target] = process.argv.slice(2);
const client = await connect(era, target);
await client.listTools();
let next = 0;

for await (const line of createInterface({ input: process.stdin })) {
  const order = JSON.parse(line);
  const latencies = [];
  const start = performance.now();

  async function repeat() {
    do {
      const [a, before] = [next++, performance.now()];
      const result = await client.callTool({ name: "add", arguments: { a, b: 1 } });
      if (result.structuredContent.result !== a + 1) throw new Error(JSON.stringify(result));
      latencies.push(performance.now() - before);
    } while (performance.now() - start < 1000 * order.seconds);
  }

  await Promise.all(Array.from({ length: order.in_flight }, repeat));
  const rate = (1000 * latencies.length) / (performance.now() - start);
  latencies.sort((x, y) => x - y);
  const percentile = (share) => latencies[Math.floor(share * latencies.length)];
  console.log(JSON.stringify([rate, percentile(0.5), percentile(0.99)]));
}
await client.close();
