"""A web server and an S3 server, each in a process of its own, which add latency and note every request."""

import asyncio
import json
import logging
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

SIGNATURE = "sig=Ab%2FSECRET%3D&se=2030-01-01T00%3A00"


@dataclass
class Server:
    url: str

    def requests(self, latency=0):
        """Those since the last call. Later ones are answered after `latency` seconds."""
        with build_opener(ProxyHandler({})).open(f"{self.url}/_requests?{latency}") as answer:
            return json.load(answer)

    @property
    def s3_options(self):
        return {"endpoint_url": self.url, "key": "dummy", "secret": "dummy"}


@contextmanager
def server(folder=None, host="127.0.0.1"):
    """Of a folder on the web, or without one of buckets."""
    command = [sys.executable, __file__, host, *([str(folder)] if folder else [])]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parent) as process:
        try:
            yield Server(f"http://{host}:{int(process.stdout.readline())}")
        finally:
            process.kill()


class _Log:
    latency = 0.0

    def __init__(self):
        self.requests = []

    def report(self, query):
        self.latency, requests, self.requests = float(query), self.requests, []
        return json.dumps(requests).encode()


async def _serve_web(host, folder):
    """The first step of a path says how: plain, whole (no ranges), chunked (no length either), signed or flaky."""
    from aiohttp import web

    log = _Log()

    async def answer(request):
        if request.path == "/_requests":
            return web.Response(body=log.report(request.query_string))
        _, manner, name = request.path.split("/", 2)
        path, is_new = Path(folder, name), manner != "flaky" or request.path not in log.requests
        log.requests.append(request.path)
        await asyncio.sleep(log.latency)
        is_signed = request.raw_path.endswith(f"?{SIGNATURE}") and request.method == "GET"
        if manner == "signed" and not (is_signed and path.is_file()):
            return web.Response(status=403)
        if request.method == "PUT":
            path.write_bytes(await request.read())
            return web.Response()
        if not path.is_file():
            return web.Response(status=404)
        if manner == "flaky" and is_new and "/c/" in name:
            return web.Response(status=503)
        if manner not in ("whole", "chunked"):
            return web.FileResponse(path)
        response = web.Response(body=path.read_bytes())
        if manner == "chunked":
            response.enable_chunked_encoding()
        return response

    logging.disable(logging.ERROR)  # clients hang up on downloads
    runner = web.ServerRunner(web.Server(answer, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, host, 0, backlog=1024).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.Event().wait()


def _serve_s3(host):
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import ThreadedWSGIServer

    log, s3 = _Log(), DomainDispatcherApplication(create_backend_app)

    def application(request, begin):
        if request["PATH_INFO"] == "/_requests":
            begin("200 OK", [])
            return [log.report(request["QUERY_STRING"])]
        log.requests.append(request["PATH_INFO"])
        time.sleep(log.latency)
        return s3(request, begin)

    logging.disable(logging.ERROR)
    ThreadedWSGIServer.request_queue_size = 1024
    running = ThreadedWSGIServer(host, 0, application)
    print(running.port, flush=True)
    running.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve_web(*sys.argv[1:])) if sys.argv[2:] else _serve_s3(sys.argv[1])
