import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.MessageProperties;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.quartz.Job;
import org.quartz.JobExecutionContext;
import org.quartz.JobExecutionException;
import org.quartz.Scheduler;
import org.quartz.impl.StdSchedulerFactory;

/** A Quartz scheduler and its one job. quartz_peer.py says how it is configured, and starts it. */
public class QuartzPeer implements Job {
    private static final BlockingQueue<Channel> channels = new LinkedBlockingQueue<>();
    private static String queue;
    private static byte[] body;

    /** Takes the properties file, the broker's port, the queue and the size of a message. */
    public static void main(String[] arguments) throws Exception {
        Scheduler scheduler = new StdSchedulerFactory(arguments[0]).getScheduler();
        ConnectionFactory factory = new ConnectionFactory();
        factory.setHost("127.0.0.1");
        factory.setPort(Integer.parseInt(arguments[1]));
        queue = arguments[2];
        body = new byte[Integer.parseInt(arguments[3])];
        Connection connection = factory.newConnection();
        while (channels.size() < scheduler.getMetaData().getThreadPoolSize()) {
            Channel channel = connection.createChannel();
            channel.confirmSelect();
            channels.add(channel);
        }
        scheduler.start();
        System.out.println("Quartz has started");
    }

    @Override
    public void execute(JobExecutionContext context) throws JobExecutionException {
        try {
            Channel channel = channels.take();
            channel.basicPublish("", queue, true, MessageProperties.MINIMAL_PERSISTENT_BASIC, body);
            channel.waitForConfirmsOrDie();
            channels.add(channel);
        } catch (Exception error) {
            error.printStackTrace();
            throw new JobExecutionException(error);
        }
    }
}
