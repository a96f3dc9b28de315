"""Has Pulsar's client open a TLS connection to a broker's name. Usage: pulsar_client.py URL CA_FILE"""

import sys

import pulsar

client = pulsar.Client(sys.argv[1], tls_trust_certs_file_path=sys.argv[2], tls_validate_hostname=True)
client.create_producer("t")
