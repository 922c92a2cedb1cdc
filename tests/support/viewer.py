"""The viewer's server in this process, which starts faster than the command."""

import asyncio
import http.client
import json
import threading
from contextlib import closing
from urllib.parse import urlencode, urlsplit

from evalsweep.cli.framework.app import App
from evalsweep.cli.web import server


class Viewer:
    def __init__(self, root):
        self.loop = asyncio.new_event_loop()
        self.listening = server.listening(App([], workspace_path=str(root)), 0)
        self.thread = threading.Thread(target=self.loop.run_forever)

    def __enter__(self):
        self.home = urlsplit(self.loop.run_until_complete(self.listening.__aenter__()))
        self.thread.start()
        return self

    def __exit__(self, *failure):
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        self.loop.run_until_complete(self.listening.__aexit__(None, None, None))
        self.loop.close()

    def target(self, path="/", **fields):
        return f"{path}?{urlencode(fields)}&{self.home.query}"

    def url(self, path="/", **fields):
        return f"http://{self.home.netloc}{self.target(path, **fields)}"

    def request(self, target, body=None, **headers):
        """The status and the text. With a body, it is a POST."""
        with closing(http.client.HTTPConnection(self.home.netloc)) as connection:
            connection.request("GET" if body is None else "POST", target, body, headers)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def ask(self, name, body=None, **fields):
        """The envelope."""
        return json.loads(self.request(self.target(f"/api/{name}", **fields), body and json.dumps(body))[1])
