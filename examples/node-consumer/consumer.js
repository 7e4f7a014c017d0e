// Takes JSON jobs from a queue of its own and tells Dispatcher how each one ended.
// It follows "JSON jobs and replies" in docs/protocol.md, and needs nothing else from Dispatcher.
import amqp from "amqplib";

const url = process.env.AMQP_URL ?? "amqp://localhost";
const queue = process.argv[2] ?? "invoices";

function total({ amounts }) {
  if (!Array.isArray(amounts) || !amounts.every(Number.isFinite)) {
    throw new TypeError("amounts must be a list of numbers");
  }
  return amounts.reduce((sum, amount) => sum + amount, 0);
}

function outcome({ content, properties }) {
  try {
    const result = {
      total: total(JSON.parse(content.toString("utf8"))),
      as_of: properties.headers["dispatcher-scheduled-for"],
    };
    return { status: "succeeded", result };
  } catch (error) {
    return { status: "failed", error: String(error), traceback: error.stack };
  }
}

const connection = await amqp.connect(url);
const channel = await connection.createConfirmChannel();
await channel.assertQueue(queue, { durable: true });
await channel.prefetch(10);

await channel.consume(queue, async (message) => {
  if (message === null) throw new Error(`the queue ${queue} was deleted`);
  const reply = outcome(message);
  const { replyTo, correlationId, messageId } = message.properties;
  if (replyTo) {
    const properties = { correlationId, contentType: "application/json", persistent: true };
    channel.sendToQueue(replyTo, Buffer.from(JSON.stringify(reply)), properties);
    // A crash before the ack repeats the job. An earlier ack could lose the reply.
    await channel.waitForConfirms();
  }
  channel.ack(message);
  console.log(`run ${messageId} ${reply.status}`);
});
console.log(`waiting for jobs on ${queue}`);
