"""One contender in its own process. It works only when told to, so that contenders can take turns."""

import importlib
import json
import os
import resource
import sys
import time


class Pacer:
    """Contenders call it after each unit of work. It times a round, reports, and waits for the next."""

    def __init__(self, replies, seconds, settle):
        self.replies, self.seconds, self.settle = replies, seconds, settle
        self.warmups = 3
        self.started = self.resumed = None
        self.images = 0

    def __call__(self, images):
        now = time.perf_counter()
        if self.warmups:
            self.warmups -= 1
            if not self.warmups:
                self.report(None)
        elif self.started is None:
            # Queues fill while a contender waits its turn, so a round's start is not counted.
            if now - self.resumed >= self.settle:
                self.started, self.images = now, 0
        else:
            self.images += images
            if now - self.started >= self.seconds:
                self.report(self.images / (now - self.started))

    def report(self, rate):
        peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        peak *= 1 if sys.platform == "darwin" else 1024
        print(json.dumps({"rate": rate, "peak_bytes": peak}), file=self.replies, flush=True)
        if not sys.stdin.readline():
            os._exit(0)
        self.resumed = time.perf_counter()
        self.started, self.images = None if self.settle else self.resumed, 0


def main():
    order = json.loads(sys.argv[1])
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Libraries print, and that must not reach the replies.
    module, function = order["function"].rsplit(".", 1)
    contender = getattr(importlib.import_module(f"benchmarks.{module}"), function)
    contender(Pacer(replies, order["seconds"], order["settle"]), **order["arguments"])


if __name__ == "__main__":
    main()
