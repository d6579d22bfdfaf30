#!/usr/bin/env python3
"""Stands in for ssh: runs the last argument as the user of ~/../worker, and passes bytes to and from it.

Files in that directory steer it. While `offline` exists, no byte gets through. If `seed` exists, each connection is cut
after a number of bytes that follows from it. `sent` gets a line with the size of each piece that is sent.
"""

import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

worker = Path.home().with_name("worker")
if (worker / "offline").exists():
    sys.exit("ssh: connect to host box port 22: No route to host")
budget = float("inf")
if (worker / "seed").exists():
    seed = int((worker / "seed").read_text())
    (worker / "seed.new").write_text(str(seed + 1))
    (worker / "seed.new").rename(worker / "seed")
    budget = int(2 ** random.Random(seed).uniform(6, 16))

environment = {"HOME": str(worker), "PATH": f"{worker}/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
remote = subprocess.Popen(["sh", "-c", sys.argv[-1]], cwd=worker, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
sent = os.open(worker / "sent", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)


def relay(source, destination):
    global budget
    while data := os.read(source, 65536):
        while (worker / "offline").exists():
            time.sleep(0.02)
        part = data[: int(min(budget, len(data)))]
        budget -= len(part)
        if source == 0:
            os.write(sent, f"{len(part)}\n".encode())
        while part:
            part = part[os.write(destination, part) :]
        if budget <= 0:
            break
    os._exit(255)


threading.Thread(target=relay, args=(0, remote.stdin.fileno())).start()
relay(remote.stdout.fileno(), 1)
