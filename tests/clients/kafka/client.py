"""Client.java's work, done by librdkafka: the same arguments, and the same output but for the stalls."""

import json
import select
import sys
import time

from confluent_kafka import Consumer, KafkaException, Producer

BETWEEN_ROUNDS_SECONDS = 0.2
PATIENCE_SECONDS = 60
ABORT_EVERY = 4


class Client:
    def __init__(self, topic, settings):
        self.topic = topic
        self.acknowledged, self.aborted, self.read, self.read_since_progress = set(), set(), set(), set()
        self.failures, self.disconnects = [], {}

        settings |= {"statistics.interval.ms": 200, "stats_cb": self.note_statistics, "reconnect.backoff.max.ms": 1000}
        self.producer = Producer(settings | {"enable.idempotence": True})
        self.partitions = 0
        while not self.partitions:
            self.partitions = len(self.producer.list_topics(topic, PATIENCE_SECONDS).topics[topic].partitions)
        self.is_transactional = settings.pop("transactional.id", None) is not None
        if self.is_transactional:
            self.producer.init_transactions()
        self.consumer = Consumer(settings | {"group.id": topic, "auto.offset.reset": "earliest"})
        self.consumer.subscribe([topic])

    def run(self):
        round_number = 0
        while not select.select([sys.stdin], [], [], BETWEEN_ROUNDS_SECONDS)[0]:
            values = [f"round {round_number} partition {partition}".encode() for partition in range(self.partitions)]
            if self.is_transactional:
                self.transact(values, should_commit=round_number % ABORT_EVERY != 1)
            else:
                self.produce(values, on_delivery=self.note_delivery)
            self.consume(timeout=0)
            round_number += 1

        if undelivered := self.producer.flush(PATIENCE_SECONDS):
            self.failures.append(f"{undelivered} records were never acknowledged")
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.acknowledged - self.read and time.monotonic() < deadline:
            self.consume(timeout=BETWEEN_ROUNDS_SECONDS)
        self.consumer.commit(offsets=self.consumer.position(self.consumer.assignment()), asynchronous=False)
        return {
            "partitions": self.partitions,
            "acknowledged": len(self.acknowledged),
            "missing": len(self.acknowledged - self.read),
            "aborted": len(self.aborted),
            "aborted_and_read": len(self.aborted & self.read),
            "committed": sum(at.offset for at in self.consumer.committed(self.consumer.assignment())),
            "disconnects": sum(self.disconnects.values()),
            "failures": self.failures,
        }

    def produce(self, values, **options):
        for partition, value in enumerate(values):
            self.producer.produce(self.topic, value, partition=partition, **options)
        self.producer.poll(0)

    def transact(self, values, should_commit):
        self.producer.begin_transaction()
        try:
            self.produce(values)
            # Without this, the aborted records might never reach a broker.
            self.producer.flush()
            if should_commit:
                self.producer.commit_transaction()
                self.acknowledged.update(values)
                return
        except KafkaException as error:
            # A broker's restart may cost a transaction. If the error is fatal, the abort raises it again.
            print("aborting after", error, file=sys.stderr)
        self.producer.abort_transaction()
        self.aborted.update(values)

    def consume(self, timeout):
        for record in self.consumer.consume(1000, timeout):
            if not record.error() and record.value() not in self.read:
                self.read.add(record.value())
                self.read_since_progress.add(record.partition())
        if len(self.read_since_progress) == self.partitions:
            self.read_since_progress.clear()
            print("progress", flush=True)

    def note_delivery(self, error, record):
        if error:
            self.failures.append(str(error))
        else:
            self.acknowledged.add(record.value())

    def note_statistics(self, text):
        statistics = json.loads(text)
        for broker in statistics["brokers"].values():
            # The client itself closes the connection to the bootstrap name.
            if broker["nodeid"] >= 0 and broker["source"] == "learned":
                # The count starts again when a broker leaves the cluster and comes back.
                key = statistics["name"], broker["nodeid"]
                self.disconnects[key] = max(self.disconnects.get(key, 0), broker["disconnects"])


if __name__ == "__main__":
    client = Client(sys.argv[1], dict(setting.split("=", 1) for setting in sys.argv[2:]))
    print(json.dumps(client.run()), flush=True)
