"""Three brokers of librdkafka's mock cluster, which advertise bN.kafka.example.com:443.

Broker N leads partition N of the topic `t`. Prints their real addresses, and runs until its input ends.
"""

import ctypes
import sys
from pathlib import Path

import confluent_kafka  # noqa: F401 - loads the library whose mock can change what it advertises

BROKERS = 3
PRODUCER = 0

mapped = (line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines())
library = ctypes.CDLL(next(path for path in mapped if "librdkafka" in Path(path).name))
library.rd_kafka_new.restype = ctypes.c_void_p
library.rd_kafka_mock_cluster_new.restype = ctypes.c_void_p
library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p

handle = ctypes.c_void_p(library.rd_kafka_new(PRODUCER, None, ctypes.create_string_buffer(512), 512))
cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(handle, BROKERS))
addresses = library.rd_kafka_mock_cluster_bootstraps(cluster).decode()
library.rd_kafka_mock_topic_create(cluster, b"t", BROKERS, 1)
for index in range(BROKERS):
    library.rd_kafka_mock_broker_set_host_port(cluster, index + 1, f"b{index}.kafka.example.com".encode(), 443)
    library.rd_kafka_mock_partition_set_leader(cluster, b"t", index, index + 1)

print("brokers", addresses, flush=True)
sys.stdin.read()
