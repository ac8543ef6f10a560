"""Interrupt a loop of `run_sandboxed` at random moments, and print what is left, as JSON.

The arguments are a backend and a number of interrupts. $TMPDIR must be empty.
"""

import gc
import json
import os
import random
import signal
import sys
import threading
import time
from contextlib import suppress

import psutil

import stella
from stella.sandbox import backends

backend, count = sys.argv[1], int(sys.argv[2])
backends.BEST_FIRST = (backend,)
signal.signal(signal.SIGINT, signal.default_int_handler)
me, choose = psutil.Process(), random.Random(1)
# Two folders in turn make lone calls, and one makes a loop, which is prewarmed.
FOLDERS = (["a"], ["a"], ["a", "b"])
ENDLESS = ["sleep", "300"]
for folder in "ab":
    os.mkdir(folder)


def interrupt(ready, delay):
    ready.acquire()
    time.sleep(delay)
    os.kill(me.pid, signal.SIGINT)


def resources():
    gc.collect()
    return {
        "processes": len(me.children(recursive=True)),
        "folders": len(os.listdir(os.environ["TMPDIR"])),
        "descriptors": me.num_fds(),
        "threads": me.num_threads(),
    }


run_sandboxed, before, ran_on = stella.run_sandboxed, resources(), 0
for _ in range(count):
    folders, quick = choose.choice(FOLDERS), choose.randrange(3)
    # Unlike an `Event`, a bare lock cannot be left half set by the interrupt.
    ready = threading.Lock()
    ready.acquire()
    sender = threading.Thread(target=interrupt, args=[ready, choose.uniform(0, 0.006)])
    sender.start()
    try:
        ready.release()
        for folder in folders * quick:
            run_sandboxed(["true"], cwd=folder)
        run_sandboxed(ENDLESS, cwd=folders[0], timeout=10)
        sys.exit("an interrupt was lost")
    except KeyboardInterrupt:
        pass
    sender.join()
    for child in me.children(recursive=True):
        with suppress(psutil.Error):
            ran_on += child.cmdline() == ENDLESS

deadline = time.monotonic() + 5
while resources() != before and time.monotonic() < deadline:
    time.sleep(0.05)
left = {name: amount - before[name] for name, amount in resources().items()}
has_handler = signal.getsignal(signal.SIGINT) is signal.default_int_handler
print(json.dumps({**left, "ran on": ran_on, "handlers": int(not has_handler)}))
