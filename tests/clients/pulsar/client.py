"""Sends messages, and prints each as a subscription receives it. Usage: client.py SERVICE_URL CA_FILE MESSAGE..."""

import sys

import pulsar

PATIENCE_SECONDS = 60

service_url, authority, *texts = sys.argv[1:]
client = pulsar.Client(
    service_url,
    tls_trust_certs_file_path=authority,
    tls_validate_hostname=True,
    operation_timeout_seconds=PATIENCE_SECONDS,
)
consumer, producer = client.subscribe("python", "s"), client.create_producer("python")
for text in texts:
    producer.send(text.encode())
    message = consumer.receive(PATIENCE_SECONDS * 1000)
    print("received", message.data().decode(), flush=True)
    consumer.acknowledge(message)
client.close()
