// Reads from a replica, then writes for ever. Arguments: plain|detector NAME PASSWORD PORT...
const Redis = require("ioredis");
const { setTimeout: sleep } = require("node:timers/promises");

const [mode, name, password, ...ports] = process.argv.slice(2);

/** @param {"master" | "slave"} role */
function connect(role) {
  return new Redis({
    name,
    role,
    sentinels: ports.map((port) => ({ host: "127.0.0.1", port: Number(port) })),
    sentinelPassword: password || undefined,
    failoverDetector: mode === "detector",
  }).on("error", console.error);
}

/** @returns {Promise<never>} */
async function main() {
  console.log("read from a", (await connect("slave").role())[0]);
  const master = connect("master");
  for (;;) {
    await master.incr("writes").catch(console.error);
    await sleep(20);
  }
}

main();
