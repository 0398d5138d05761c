"""A client that speaks to a browser link as its page would, or as it never would."""

import http.client
import itertools
import json
from urllib.parse import parse_qs, urlsplit

PIXEL = "Mozilla/5.0 (Linux; Android 10; K) AppleWebKit/537.36 Chrome/141.0.0.0 Mobile Safari/537.36"


class MadeUpPage:
    """`source` is the loopback address that it calls from, which stands for a phone's own."""

    def __init__(self, address, page="first", source="127.0.0.1", **browser):
        parts = urlsplit(address)
        self.port = parts.port
        (self.token,) = parse_qs(parts.query)["token"]
        self.page = page
        self.source = source
        self.browser = {"key": "key", "agent": PIXEL, "cores": 8, "board": "Mali", "has_threads": False} | browser
        self._numbers = itertools.count(1)

    def request(self, method, path, body=None, **headers):
        """Return the status and the body. A path that does not start with a slash lies below the token."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=20, source_address=(self.source, 0))
        try:
            connection.request(method, path if path.startswith("/") else f"/{self.token}/{path}", body, headers)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def message(self, **changes):
        usual = {"page": self.page, "browser": self.browser, "visible": True, "job": 0, "steps": 0, "done": 0}
        return json.dumps(usual | {"number": next(self._numbers)} | changes)

    def call(self, **changes):
        status, body = self.request("POST", "call", self.message(**changes))
        assert status == 200, body
        return json.loads(body)

    def next_job(self):
        """Call until there is a job, and return its number."""
        for _ in range(200):
            if job := self.call().get("job"):
                return job["number"]
        raise AssertionError("no job came")

    def answer(self, number, answer):
        body = answer if isinstance(answer, str) else json.dumps(answer)
        return self.request("POST", f"answer/{self.page}/{number}", body)[0]
