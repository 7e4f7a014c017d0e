// Totals the amounts in each job, and tells Dispatcher how it went.
// It follows "JSON jobs and replies" in docs/protocol.md. Usage: node consumer.js [QUEUE]
import amqp from "amqplib";

const queue = process.argv[2] ?? "invoices";

function total({ amounts }, headers) {
  if (!Array.isArray(amounts) || !amounts.every(Number.isFinite)) {
    throw new TypeError("amounts must be a list of numbers");
  }
  const sum = amounts.reduce((a, b) => a + b, 0);
  return { total: sum, as_of: headers["dispatcher-scheduled-for"] };
}

async function outcomeOf({ content, properties }) {
  try {
    return { status: "succeeded", result: await total(JSON.parse(content), properties.headers) };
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
  const outcome = await outcomeOf(job);
  const { replyTo, correlationId, messageId } = job.properties;
  if (replyTo) {
    const reply = Buffer.from(JSON.stringify(outcome));
    channel.sendToQueue(replyTo, reply, { correlationId, persistent: true });
    // An ack before the confirm could lose the reply.
    await channel.waitForConfirms();
  }
  channel.ack(job);
  console.log(`run ${messageId} ${outcome.status}`);
});
console.log(`waiting for jobs on ${queue}`);
