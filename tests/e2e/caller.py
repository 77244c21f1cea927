"""A steady client of one model. It goes through the Service and never retries."""

import contextlib
import http.client
import json
import threading
import urllib.request
from datetime import UTC, datetime

from plainserve_localcluster.processes import wait_until

PAUSE_SECONDS = 0.25
_BODY = {"prompt": "The capital of France is", "max_tokens": 1, "temperature": 0}


class Caller:
    """A context manager. It keeps the address that it was given, as a caller's settings do."""

    def __init__(self, url):
        self._url = url
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self.outcomes = []
        """For each request, None or what was wrong."""

    def __enter__(self):
        self._thread.start()
        self.wait_answered()
        self.outcomes.clear()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()

    def wait_answered(self):
        """Until several requests in a row, all sent from now on, have been answered."""
        first = len(self.outcomes) + 1
        wait_until(lambda: self.outcomes[first:][-4:] == [None] * 4, "answers through the Service")

    @contextlib.contextmanager
    def losing_nothing(self):
        first = len(self.outcomes)
        yield
        # kube-proxy follows the pods a moment later, and so a failure may come last.
        self.wait_answered()
        sent = self.outcomes[first:]
        failed = [problem for problem in sent if problem]
        assert not failed, f"{len(failed)} of {len(sent)} requests failed: {failed[:5]}"

    def _run(self):
        while not self._done.wait(PAUSE_SECONDS):
            problem = self._ask()
            self.outcomes.append(problem and f"{datetime.now(UTC):%T.%f} {problem}")

    def _ask(self):
        headers = {"Content-Type": "application/json"}
        body = json.dumps(_BODY).encode()
        request = urllib.request.Request(f"{self._url}/v1/completions", body, headers)
        try:
            with urllib.request.urlopen(request, timeout=30) as response:
                text = json.load(response)["choices"][0]["text"]
        except (OSError, http.client.HTTPException, ValueError, LookupError) as error:
            return repr(error)
        return None if text == " Paris" else f"the answer was {text!r}"
