"""Downloads, from a server on loopback."""

import hashlib
import io
import ssl
import threading
import zipfile
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from ipaddress import IPv4Address

import pytest

import cfsql
from cfsql.cli.app import run


def make_archive(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


VALID_ARCHIVE = make_archive(
    {"ml-100k/u.data": "1\t2\t3\t4\n" * 300_000, "ml-100k/README": "Terms"}
)


class ArchiveHandler(BaseHTTPRequestHandler):
    server: ArchiveServer

    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        checksum = server.checksum.format(hashlib.md5(server.expected_body).hexdigest()).encode()
        responses = {
            "/ml-100k.zip": (server.body, server.expected_body),
            "/ml-100k.zip.md5": (checksum, checksum),
        }
        if self.path not in responses:
            return self.send_error(404)
        body, expected_body = responses[self.path]
        self.send_response(200)
        self.send_header("Content-Length", str(len(expected_body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class ArchiveServer(HTTPServer):
    """Serves `body`, with the checksum and the Content-Length of `expected_body`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), ArchiveHandler)
        self.body = self.expected_body = VALID_ARCHIVE
        self.checksum = "MD5 (ml-100k.zip) = {}\n"
        self.requests = []
        self.url = f"http://127.0.0.1:{self.server_port}"


@pytest.fixture
def server(monkeypatch, tmp_path):
    with ArchiveServer() as server:
        monkeypatch.setattr("cfsql.evaluation.download.PUBLISHER_URL", server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("checksum", ["MD5 (ml-100k.zip) = {}\n", "{}  ml-100k.zip\n"])
def test_download_fetches_once_and_prints_the_terms(server, tmp_path, capsys, checksum):
    server.checksum = checksum
    for name in ("100k", "ml-100k"):
        assert run(["download", name]) == 0
        out, err = capsys.readouterr()
        assert out == f"{tmp_path / 'cfsql' / 'ml-100k'}\n"
        assert "GroupLens" in err
    assert len(server.requests) == 2
    assert (tmp_path / "cfsql" / "ml-100k" / "u.data").stat().st_size == 8 * 300_000


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"body": VALID_ARCHIVE[:-9]}, "truncated or modified"),
        ({"body": VALID_ARCHIVE.replace(b"Terms", b"Other")}, "not the published"),
        ({"checksum": "<html>Sign in</html>"}, "has no checksum"),
        ({"body": b"text", "expected_body": b"text"}, "is not an archive"),
    ],
)
def test_corrupt_download_leaves_no_files_and_can_be_retried(server, tmp_path, fault, message):
    original_values = {name: getattr(server, name) for name in fault}
    vars(server).update(fault)
    with pytest.raises(cfsql.CfsqlError, match=message):
        cfsql.download("100k")
    assert {path.name for path in (tmp_path / "cfsql").iterdir()} <= {".ml-100k.lock"}
    vars(server).update(original_values)
    assert (cfsql.download("100k") / "README").read_text() == "Terms"


def test_archive_is_extracted_only_into_its_directory(server, tmp_path):
    server.body = server.expected_body = make_archive(
        {"ml-100k/u.data": "", "../../../stray": "", "extra": ""}
    )
    cfsql.download("100k", tmp_path / "cache", mirror=f"{server.url}/")
    assert sorted(path.name for path in tmp_path.rglob("[!.]*")) == ["cache", "ml-100k", "u.data"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("100", "Did you mean|Choose"), ("1m", "Not Found"), ("100k", "no u.data")],
)
def test_download_error_names_the_cause(server, tmp_path, name, message):
    (tmp_path / "ml-100k").mkdir()
    with pytest.raises(cfsql.CfsqlError, match=message):
        cfsql.download(name, tmp_path)


def test_expired_certificate_is_attributed_to_the_publisher(tmp_path, monkeypatch):
    x509 = pytest.importorskip("cryptography.x509")
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key, name = Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=127.0.0.1")
    dates = datetime(2020, 1, 1), datetime(2021, 1, 1)
    host = x509.SubjectAlternativeName([x509.IPAddress(IPv4Address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates)
    certificate = builder.add_extension(host, critical=False).sign(key, None)
    pem, path = serialization.Encoding.PEM, tmp_path / "server.pem"
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.write_bytes(certificate.public_bytes(pem) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as http_server:
        http_server.socket = context.wrap_socket(http_server.socket, server_side=True)
        threading.Thread(target=http_server.handle_request).start()
        with pytest.raises(cfsql.CfsqlError, match=r"has expired\. Its publisher must"):
            cfsql.download("100k", tmp_path, mirror=f"https://127.0.0.1:{http_server.server_port}")
