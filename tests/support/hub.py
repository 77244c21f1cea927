"""A model hub on loopback that cuts, corrupts, throttles and refuses, when it is told to."""

import itertools
import socket
import sys
import threading
import time
from collections import Counter

from real_cluster import hub

BLOCK = 64 * 1024


class Handler(hub.Handler):
    def do_GET(self):  # noqa: N802
        server = self.server
        server.requests.append((self.command, self.path, dict(self.headers)))
        self.fault = server.next_fault(self)
        if not server.honours_ranges:
            del self.headers["Range"]
        is_open = server.lists_for_anyone and self.path.startswith("/api/")
        if (
            server.token
            and not is_open
            and self.headers["Authorization"] != f"Bearer {server.token}"
        ):
            self.refuse(401, "GatedRepo")
        elif answer := self.fault.get("answer"):
            self.answer(*answer)
        else:
            super().do_GET()

    def listing(self, commit):
        listed = super().listing(commit)
        return listed if self.server.lists_sizes else [{"rfilename": f["path"]} for f in listed]

    def send_bytes(self, file, start, end):
        content = bytearray(file.local.read_bytes()[start:end])
        if self.fault.get("corrupt"):
            content[-1] ^= 1
        cut = self.fault.get("cut", self.fault.get("hang"))
        for offset in range(0, len(content[:cut]), BLOCK):
            block = content[offset : min(offset + BLOCK, cut or len(content))]
            self.server.sent[file.local.name] += len(block)
            self.wfile.write(block)
            time.sleep(self.fault.get("throttle", 0))
        if cut is not None and cut < len(content):
            if "hang" in self.fault:
                self.server.released.wait()
            self.connection.shutdown(socket.SHUT_RDWR)


class FaultyHub(hub.Hub):
    def __init__(self, host="127.0.0.1"):
        super().__init__(host, Handler)
        self.requests, self.sent, self.released = [], Counter(), threading.Event()
        self.token, self.lists_sizes, self.honours_ranges = "", True, True
        # The real hub lists a gated repository for anyone.
        self.lists_for_anyone = False
        self._faults = {}

    def fail(self, path_part, times=None, **fault):
        """For GETs whose path has that part: `cut` or `hang` after so many bytes, `corrupt`,
        `throttle` by so many seconds a block, or `answer` with a status, a body and headers."""
        self._faults[path_part] = itertools.repeat(fault, *([] if times is None else [times]))

    def heal(self):
        self._faults.clear()
        self.released.set()

    def next_fault(self, request):
        faults = (f for part, f in list(self._faults.items()) if part in request.path)
        return next(itertools.chain(*faults), {}) if request.command == "GET" else {}

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), OSError):  # a client that has gone is no error
            super().handle_error(request, address)

    def __exit__(self, *error):
        self.heal()
        super().__exit__(*error)
