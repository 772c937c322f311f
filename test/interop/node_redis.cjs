// Reads from a replica, then writes for ever. Arguments: PROTOCOL NAME PASSWORD PORT...
const { createSentinel } = require("redis");
const { setTimeout: sleep } = require("node:timers/promises");

const [protocol, name, password, ...ports] = process.argv.slice(2);

/** @returns {Promise<never>} */
async function main() {
  const sentinel = createSentinel({
    name,
    RESP: Number(protocol),
    sentinelRootNodes: ports.map((port) => ({ host: "127.0.0.1", port: Number(port) })),
    sentinelClientOptions: { password: password || undefined },
    replicaPoolSize: 1,
  }).on("error", console.error);
  await sentinel.connect();
  const readOnly = true;
  console.log("read from a", (await sentinel.sendCommand(readOnly, ["ROLE"]))[0]);
  for (;;) {
    await sentinel.incr("writes").catch(console.error);
    await sleep(20);
  }
}

main();
