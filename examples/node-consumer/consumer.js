// Totals the amounts in each job, and tells Dispatcher how it went.
// It follows "JSON jobs and replies" in docs/protocol.md. Usage: node consumer.js [QUEUE]
import { setTimeout as sleep } from "node:timers/promises";
import amqp from "amqplib";

const queue = process.argv[2] ?? "invoices";

async function total({ amounts, pause_ms: pause }, headers, report) {
  if (!Array.isArray(amounts) || !amounts.every(Number.isFinite)) {
    throw new TypeError("amounts must be a list of numbers");
  }
  let sum = 0;
  for (const [done, amount] of amounts.entries()) {
    // The pause stands for slow work. Each report starts the job's timeout again.
    if (pause) {
      report({ status: "progress", done, total: amounts.length });
      await sleep(pause);
    }
    sum += amount;
  }
  return { total: sum, as_of: headers["dispatcher-scheduled-for"] };
}

async function outcomeOf({ content, properties }, report) {
  try {
    const result = await total(JSON.parse(content), properties.headers, report);
    return { status: "succeeded", result };
  } catch (error) {
    return { status: "failed", error: String(error), traceback: error.stack };
  }
}

const connection = await amqp.connect(process.env.AMQP_URL ?? "amqp://localhost");
const channel = await connection.createConfirmChannel();
// The broker requeues whatever wasn't acked, so it is safe to exit and be restarted.
connection.on("close", (error) => {
  console.error(`lost the broker: ${error?.message}`);
  process.exit(1);
});
await channel.assertQueue(queue, { durable: true });
await channel.prefetch(1);

await channel.consume(queue, async (job) => {
  if (job === null) throw new Error(`the queue ${queue} was deleted`);
  const { replyTo, correlationId, messageId } = job.properties;
  const report = (reply) => {
    const body = Buffer.from(JSON.stringify(reply));
    if (replyTo) channel.sendToQueue(replyTo, body, { correlationId, persistent: true });
  };
  const outcome = await outcomeOf(job, report);
  report(outcome);
  // An ack before the confirm could lose the reply.
  await channel.waitForConfirms();
  channel.ack(job);
  console.log(`run ${messageId} ${outcome.status}`);
});
console.log(`waiting for jobs on ${queue}`);
