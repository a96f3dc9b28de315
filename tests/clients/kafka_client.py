"""Produces to every partition of `t` and reads it back over TLS, until its input ends.

Prints `read N` after every 300 records, and at last one line of JSON. Usage: kafka_client.py CA_FILE
"""

import json
import select
import sys
import time

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

PARTITIONS = 3
PATIENCE_SECONDS = 60

acknowledged, read, failures, disconnects = set(), set(), [], {}


def note_statistics(text):
    statistics = json.loads(text)
    for broker in statistics["brokers"].values():
        if broker["nodeid"] >= 0 and broker["source"] == "learned":
            disconnects[statistics["name"], broker["nodeid"]] = broker["disconnects"]


def note_delivery(error, record):
    if error:
        failures.append(str(error))
    else:
        acknowledged.add((record.partition(), record.value()))


def read_some():
    for record in consumer.consume(100, timeout=0.01):
        if not record.error():
            read.add((record.partition(), record.value()))
            if len(read) % 300 == 0:
                print("read", len(read), flush=True)


settings = {
    "bootstrap.servers": "bootstrap.kafka.example.com:443",
    "security.protocol": "ssl",
    "ssl.ca.location": sys.argv[1],
    "reconnect.backoff.max.ms": 200,
    "statistics.interval.ms": 50,
    "stats_cb": note_statistics,
}
producer = Producer({**settings, "enable.idempotence": True})
consumer = Consumer({**settings, "group.id": "unused", "enable.auto.commit": False, "fetch.wait.max.ms": 20})
consumer.assign([TopicPartition("t", partition, OFFSET_BEGINNING) for partition in range(PARTITIONS)])

produced = 0
while not select.select([sys.stdin], [], [], 0)[0]:
    # The mock keeps only a few megabytes, so the producer stays close to the consumer.
    while produced - len(read) < 30:
        value = f"record {produced} ".encode() * 8
        producer.produce("t", value, partition=produced % PARTITIONS, on_delivery=note_delivery)
        produced += 1
    producer.poll(0)
    read_some()

producer.flush(PATIENCE_SECONDS)
deadline = time.monotonic() + PATIENCE_SECONDS
while acknowledged - read and time.monotonic() < deadline:
    read_some()

report = {
    "unacknowledged": produced - len(acknowledged),
    "missing": len(acknowledged - read),
    "failures": failures,
    "partitions": sorted({partition for partition, _ in read}),
    "disconnects": sum(disconnects.values()),
}
print(json.dumps(report), flush=True)
