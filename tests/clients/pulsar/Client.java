import java.util.List;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.ProxyProtocol;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.Schema;

/**
 * Sends messages through an SNI proxy, and prints each as a subscription receives it.
 *
 * <p>Usage: {@code Client SERVICE_URL PROXY_URL CA_FILE MESSAGE...}
 */
public final class Client {
    private static final int PATIENCE_SECONDS = 60;

    private Client() {}

    public static void main(String[] arguments) throws PulsarClientException {
        var builder = PulsarClient.builder()
                .serviceUrl(arguments[0])
                .proxyServiceUrl(arguments[1], ProxyProtocol.SNI)
                .tlsTrustCertsFilePath(arguments[2])
                .enableTlsHostnameVerification(true)
                .operationTimeout(PATIENCE_SECONDS, TimeUnit.SECONDS);
        try (var client = builder.build();
                var consumer = client.newConsumer(Schema.STRING).topic("java").subscriptionName("s").subscribe();
                var producer = client.newProducer(Schema.STRING).topic("java").create()) {
            for (var text : List.of(arguments).subList(3, arguments.length)) {
                producer.send(text);
                var message = consumer.receive(PATIENCE_SECONDS, TimeUnit.SECONDS);
                System.out.println("received " + message.getValue());
                consumer.acknowledge(message);
            }
        }
    }
}
