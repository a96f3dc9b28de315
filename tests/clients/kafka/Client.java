import java.io.IOException;
import java.io.OutputStream;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.Metric;
import org.apache.kafka.common.MetricName;
import org.apache.kafka.common.errors.RebalanceInProgressException;
import org.apache.kafka.common.errors.TimeoutException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Produces to every partition of a topic and reads it back in a consumer group, until its input ends.
 *
 * <p>Usage: {@code Client TOPIC SETTING=VALUE...}. With a {@code transactional.id}, each round of records is a
 * transaction, and some are aborted. It prints {@code progress} whenever every partition has delivered another record,
 * and at last one line of JSON. Timeouts and retries are Kafka's defaults.
 */
public final class Client {
    private static final Duration BETWEEN_ROUNDS = Duration.ofMillis(200);
    private static final Duration PATIENCE = Duration.ofSeconds(60);
    private static final int ABORT_EVERY = 4;

    private final String topic;
    private final boolean isTransactional;
    private final KafkaProducer<String, String> producer;
    private final KafkaConsumer<String, String> consumer;
    private final int partitions;
    private final Ledger ledger;

    private Client(String topic, Properties settings) {
        this.topic = topic;
        isTransactional = settings.containsKey("transactional.id");
        producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
        partitions = producer.partitionsFor(topic).size();
        ledger = new Ledger(partitions);
        if (isTransactional) {
            producer.initTransactions();
        }
        settings.putIfAbsent("group.id", topic);
        settings.put("auto.offset.reset", "earliest");
        settings.put("isolation.level", "read_committed");
        consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
        consumer.subscribe(List.of(topic));
    }

    public static void main(String[] arguments) {
        var settings = new Properties();
        for (var setting : List.of(arguments).subList(1, arguments.length)) {
            var pair = setting.split("=", 2);
            settings.put(pair[0], pair[1]);
        }
        try {
            System.out.println(new Client(arguments[0], settings).run());
        } catch (RuntimeException error) {
            error.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    private String run() {
        var input = inThread(Client::waitForEndOfInput);
        var production = inThread(() -> produceUntil(input));
        while (!production.isDone()) {
            if (consume()) {
                break;
            }
        }
        // Finding the group's coordinator may close a connection, so only later ones count.
        var closedAtStart = closedConnections();
        while (!production.isDone()) {
            consume();
        }
        production.join();
        var deadline = System.nanoTime() + PATIENCE.toNanos();
        while (ledger.missing() > 0 && System.nanoTime() < deadline) {
            consume();
        }
        return ledger.report(commit(), closedConnections() - closedAtStart);
    }

    /** Returns the sum of the offsets that the group's coordinator then holds. */
    private long commit() {
        while (true) {
            try {
                consumer.commitSync();
                return consumer.committed(consumer.assignment()).values().stream().mapToLong(at -> at.offset()).sum();
            } catch (CommitFailedException | RebalanceInProgressException mustRejoin) {
                consume();
            }
        }
    }

    private void produceUntil(CompletableFuture<Void> end) {
        for (int round = 0; !end.isDone(); round++) {
            if (isTransactional) {
                transact(round);
            } else {
                for (var record : records(round)) {
                    producer.send(record, (written, error) -> {
                        if (error == null) {
                            ledger.acknowledge(record.partition(), record.value());
                        } else {
                            ledger.fail(error.toString());
                        }
                    });
                }
            }
            LockSupport.parkNanos(BETWEEN_ROUNDS.toNanos());
        }
        producer.flush();
    }

    private void transact(int round) {
        var records = records(round);
        producer.beginTransaction();
        try {
            records.forEach(producer::send);
            if (round % ABORT_EVERY != 1) {
                producer.commitTransaction();
                records.forEach(record -> ledger.acknowledge(record.partition(), record.value()));
                return;
            }
            // Without this, the aborted records might never reach a broker.
            producer.flush();
        } catch (TimeoutException outcomeUnknown) {
            throw outcomeUnknown;
        } catch (KafkaException error) {
            // A broker's restart may cost a transaction. If the error is fatal, the abort throws it again.
            System.err.println("aborting after " + error);
        }
        producer.abortTransaction();
        records.forEach(record -> ledger.abort(record.value()));
    }

    private List<ProducerRecord<String, String>> records(int round) {
        var records = new ArrayList<ProducerRecord<String, String>>();
        for (int partition = 0; partition < partitions; partition++) {
            records.add(new ProducerRecord<>(topic, partition, null, "round " + round + " partition " + partition));
        }
        return records;
    }

    /** Returns whether that made progress. */
    private boolean consume() {
        for (var record : consumer.poll(BETWEEN_ROUNDS)) {
            ledger.read(record.partition(), record.value());
        }
        var hasProgressed = ledger.takeProgress();
        if (hasProgressed) {
            System.out.println("progress");
        }
        return hasProgressed;
    }

    private long closedConnections() {
        return closedConnections(producer.metrics()) + closedConnections(consumer.metrics());
    }

    private static long closedConnections(Map<MetricName, ? extends Metric> metrics) {
        var name = metrics.keySet().stream().filter(key -> key.name().equals("connection-close-total")).findAny();
        return ((Number) metrics.get(name.orElseThrow()).metricValue()).longValue();
    }

    private static CompletableFuture<Void> inThread(Runnable work) {
        return CompletableFuture.runAsync(work, task -> new Thread(task).start());
    }

    private static void waitForEndOfInput() {
        try {
            System.in.transferTo(OutputStream.nullOutputStream());
        } catch (IOException error) {
            System.err.println("taking this for the end of input: " + error);
        }
    }
}
