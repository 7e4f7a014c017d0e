// Exports rows a page at a time. Dispatcher keeps the cursor, and runs it again until it is done.
// It follows "JSON jobs and replies" in docs/protocol.md. Usage: java Exporter.java [QUEUE]
import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Gson;
import com.google.gson.JsonObject;
import com.rabbitmq.client.AMQP.BasicProperties;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.Delivery;
import java.io.IOException;
import java.util.List;
import java.util.Map;

public class Exporter {
    private static final Gson GSON = new Gson();
    private static final int PAGE = 100;

    public static void main(String[] arguments) throws Exception {
        String queue = arguments.length > 0 ? arguments[0] : "exports";
        ConnectionFactory factory = new ConnectionFactory();
        // This client reads a final slash as a virtual host with an empty name.
        factory.setUri(System.getenv().getOrDefault("AMQP_URL", "amqp://localhost").replaceFirst("/$", ""));
        Channel channel = factory.newConnection().createChannel();
        channel.confirmSelect();
        channel.queueDeclare(queue, true, false, false, null);
        channel.basicQos(1);
        channel.basicConsume(queue, false, (tag, job) -> handle(channel, job), tag -> System.exit(1));
        System.out.println("waiting for jobs on " + queue);
    }

    private static void handle(Channel channel, Delivery job) throws IOException {
        reply(channel, job, Map.of("status", "started"));
        Map<String, Object> outcome;
        try {
            outcome = exportPage(job);
        } catch (RuntimeException error) {
            outcome = Map.of("status", "failed", "error", error.toString());
        }
        reply(channel, job, outcome);
        try {
            // An ack before the confirm could lose the reply.
            channel.waitForConfirmsOrDie();
        } catch (InterruptedException error) {
            throw new IOException(error);
        }
        channel.basicAck(job.getEnvelope().getDeliveryTag(), false);
    }

    private static Map<String, Object> exportPage(Delivery job) {
        Map<String, Object> headers = job.getProperties().getHeaders();
        JsonObject data = GSON.fromJson(new String(job.getBody(), UTF_8), JsonObject.class);
        JsonObject state = GSON.fromJson(headers.get("dispatcher-state").toString(), JsonObject.class);
        int rows = data.get("rows").getAsInt();
        int first = state.get("cursor").getAsInt();
        int end = Math.max(first, Math.min(first + PAGE, rows));
        System.out.println("exported rows " + first + " to " + end);

        Object again = Map.of("job", headers.get("dispatcher-job").toString(), "data", data);
        return Map.of(
                "status", "succeeded",
                "result", end - first,
                "state", Map.of("cursor", end),
                "follow_ups", end < rows ? List.of(again) : List.of());
    }

    private static void reply(Channel channel, Delivery job, Map<String, Object> reply) throws IOException {
        BasicProperties asked = job.getProperties();
        BasicProperties properties =
                new BasicProperties.Builder().correlationId(asked.getCorrelationId()).deliveryMode(2).build();
        channel.basicPublish("", asked.getReplyTo(), properties, GSON.toJson(reply).getBytes(UTF_8));
    }
}
