// Schedules, moves and cancels runs by message, as docs/feeds.md describes.
// Each line of input is "schedule KEY TIME JSON" or "cancel KEY". Usage: node producer.js [QUEUE]
import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";
import amqp from "amqplib";

const queue = process.argv[2] ?? "invoices.later";

const connection = await amqp.connect(process.env.AMQP_URL ?? "amqp://localhost");
const channel = await connection.createConfirmChannel();
await channel.assertQueue(queue, { durable: true });

for await (const line of createInterface({ input: process.stdin })) {
  const [action, key, time, ...data] = line.trim().split(" ");
  // Scheduling a key again moves its run.
  const headers =
    action === "schedule"
      ? { "dispatcher-key": key, "x-deliver-at": time }
      : { "dispatcher-key": key, "dispatcher-action": action };
  const options = { headers, messageId: randomUUID(), persistent: true };
  channel.sendToQueue(queue, Buffer.from(data.join(" ")), options);
}
await channel.waitForConfirms();
await connection.close();
