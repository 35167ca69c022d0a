"""Python imports this at start-up in every process that `commands.Terminal` starts, and in their children.

It records and blocks each use of the network, and can hold a process just before an output appears.
"""

import os
import re
import sys
import time
from pathlib import Path

FOLDER = Path(os.environ["WATCH_FOLDER"])
# The host:port of the test's own server, if it has one.
ALLOWED = os.environ.get("WATCH_ALLOW")
PAUSE_BEFORE = os.environ.get("WATCH_PAUSE_BEFORE")
SENDS = {"socket.connect", "socket.sendto", "socket.sendmsg"}
LOOKS_UP = {"socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr", "socket.getnameinfo"}

outputs_to_let_pass = int(os.environ.get("WATCH_PAUSE_AFTER", "0"))


def record(name, line):
    with (FOLDER / name).open("a") as log:
        log.write(f"{line}\n")


def use_network(event, address):
    place = ":".join(map(str, address[:2]))
    if place != ALLOWED:
        record("contacts", f"{event} {place}")
        raise PermissionError(f"The test forbids {event} {place}")


def put_in_place(path):
    global outputs_to_let_pass
    if ".partial-" not in path and re.search(PAUSE_BEFORE, path):
        outputs_to_let_pass -= 1
        if outputs_to_let_pass == -1:
            record("paused", path)
            while (FOLDER / "paused").exists():
                time.sleep(0.02)


def watch(event, arguments):
    # An address that is no tuple is a Unix socket's, or that of a connection already judged.
    if event in SENDS and isinstance(arguments[1], tuple):
        use_network(event, arguments[1])
    elif event in LOOKS_UP:
        use_network(event, arguments)
    elif event == "os.rename" and PAUSE_BEFORE:
        put_in_place(os.fsdecode(arguments[1]))


record("processes", " ".join(" ".join(sys.orig_argv).split()))
sys.addaudithook(watch)
