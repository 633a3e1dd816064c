"""A loopback HTTP server, and other helpers for the tests of remote sources."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cfsql

SECRET = "hush-hush"
POPULAR = ["--algorithm", "popular"]


@contextmanager
def serve_http(handle_request):
    class Handler(BaseHTTPRequestHandler):
        do_GET = do_HEAD = do_PUT = handle_request

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def serve_http_expecting_no_requests():
    paths = []
    with serve_http(lambda request: paths.append(request.path)) as url:
        yield url
    assert paths == []


def read_body(request):
    return request.rfile.read(int(request.headers.get("Content-Length", 0)))


def send_response(request, status, body=b"", headers=None):
    request.send_response(status)
    for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
        request.send_header(name, str(value))
    request.end_headers()
    if request.command != "HEAD":
        request.wfile.write(body)


def read_model_ratings(model_path):
    with cfsql.open_model(model_path) as model:
        return model.view("ratings").select("user_id, item_id, rating").order("ALL").fetchall()
