import com.fasterxml.jackson.databind.ObjectMapper;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** What became of each record, and how long each partition stood still. */
final class Ledger {
    private final int partitions;
    private final Set<String> acknowledged = new HashSet<>();
    private final Set<String> aborted = new HashSet<>();
    private final Set<String> read = new HashSet<>();
    private final List<String> failures = new ArrayList<>();
    private final Set<Integer> readSinceProgress = new HashSet<>();
    private final Stalls producerStalls = new Stalls();
    private final Stalls consumerStalls = new Stalls();

    Ledger(int partitions) {
        this.partitions = partitions;
    }

    synchronized void acknowledge(int partition, String value) {
        acknowledged.add(value);
        producerStalls.moved(partition);
    }

    synchronized void abort(String value) {
        aborted.add(value);
    }

    synchronized void fail(String error) {
        failures.add(error);
    }

    synchronized void read(int partition, String value) {
        if (read.add(value)) {
            readSinceProgress.add(partition);
            consumerStalls.moved(partition);
        }
    }

    /** Whether every partition has delivered a new record since this was last true. */
    synchronized boolean takeProgress() {
        if (readSinceProgress.size() < partitions) {
            return false;
        }
        readSinceProgress.clear();
        return true;
    }

    synchronized long missing() {
        return acknowledged.stream().filter(value -> !read.contains(value)).count();
    }

    synchronized String report(long committed, long disconnects) {
        var report = new ObjectMapper().createObjectNode();
        report.put("partitions", partitions);
        report.put("acknowledged", acknowledged.size());
        report.put("missing", missing());
        report.put("aborted", aborted.size());
        report.put("aborted_and_read", aborted.stream().filter(read::contains).count());
        report.put("committed", committed);
        report.put("disconnects", disconnects);
        report.put("producer_stall_ms", producerStalls.longest.toMillis());
        report.put("consumer_stall_ms", consumerStalls.longest.toMillis());
        failures.forEach(report.putArray("failures")::add);
        return report.toString();
    }

    /** The longest time between two records of one partition. */
    private static final class Stalls {
        private final Map<Integer, Long> lastMoved = new HashMap<>();
        private Duration longest = Duration.ZERO;

        void moved(int partition) {
            var now = System.nanoTime();
            var before = lastMoved.put(partition, now);
            if (before != null && now - before > longest.toNanos()) {
                longest = Duration.ofNanos(now - before);
            }
        }
    }
}
