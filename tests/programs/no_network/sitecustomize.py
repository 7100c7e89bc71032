"""On PYTHONPATH, this makes every Python process record and refuse its attempts to go online."""

import os
import sys

LOG = os.environ["NETWORK_LOG"]


def refuse_connection(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        with open(LOG, "a") as log:
            print(event, arguments, file=log)
        raise OSError("no network in this test")


with open(LOG, "a") as log:
    print("started", file=log)
sys.addaudithook(refuse_connection)
