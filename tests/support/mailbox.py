"""A notification service of the test's own, on loopback, for Apprise's `json://`."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.decks import wait_until

TOPIC = "Zq7-made-up-topic"


class Mailbox:
    """Keeps each message that it accepts. `refusals` are answered with 500, and `hangs` never."""

    def __init__(self, refusals=0, hangs=False):
        self.messages, self.calls, self._closed = [], 0, threading.Event()
        box = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                box.calls += 1
                if hangs:
                    box._closed.wait()
                    return
                if box.calls > refusals:
                    box.messages.append(message)
                self.send_response(200 if box.calls > refusals else 500)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"json://127.0.0.1:{self._server.server_port}/{TOPIC}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def titles(self):
        """The messages' titles, without the host's name."""
        return [message["title"].partition(": ")[2] for message in self.messages]

    def text_of(self, words):
        """The first message with these words in its title, once it has come."""
        found = wait_until(lambda: [each for each in self.messages if words in each["title"]])
        return f"{found[0]['title']}\n{found[0]['message']}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()
