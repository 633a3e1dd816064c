"""Sources and --output at an HTTP URL. The servers are on loopback."""

import gzip
from pathlib import Path
from types import SimpleNamespace

import pytest

from cfsql import CfsqlError
from cfsql.db.remote import redact_address
from cfsql.sources.readers.listing import download_source
from tests.sources.remote_support import (
    POPULAR,
    SECRET,
    read_body,
    read_model_ratings,
    send_response,
    serve_http,
    serve_http_expecting_no_requests,
)

pytestmark = pytest.mark.slow

CSV = b"user_id,item_id\n1,2\n"


@pytest.fixture(autouse=True)
def loopback_environment(monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1")
    monkeypatch.setattr("cfsql.db.remote._BACKOFF_SECONDS", 0)


@pytest.mark.parametrize(
    "command",
    ["train a.csv", "load a.csv --store", "info m --db", "compare a.csv --report", "sql x --model"],
)
def test_local_path_arguments_reject_a_url(cli, command):
    with serve_http_expecting_no_requests() as url:
        output_text = cli(*command.split(), f"{url}/x.html?sig={SECRET}", status=1).err

    assert "must be a local path" in output_text and SECRET not in output_text
    assert list(Path().iterdir()) == []


def test_signed_url_is_sent_unchanged_and_never_printed(cli):
    content = b"user_id,item_id,rating\n1,2,5\n1,3,1\n2,2,4\n2,4,2\n"
    query, uploads = f"?sig={SECRET}%2f%3D%7E", {}

    def handle_request(request):
        name, _, signature = request.path.partition("?")
        if f"?{signature}" != query or (name, request.command) == ("/top.csv", "GET"):
            send_response(request, 403)
        elif request.command == "PUT":
            uploads[name] = read_body(request)
            send_response(request, 200)
        elif name == "/lists.csv":
            send_response(request, 200, b"user_id,item_id,rank\n1,2,1\n")
        elif name in ("/ratings.csv", "/cut.csv"):
            body = content if name == "/ratings.csv" else content[:30]
            send_response(request, 200, body, {"Content-Length": len(content)})
        else:
            send_response(request, 404)

    with serve_http(handle_request) as url:
        output_text = cli(
            "train", f"{url}/ratings.csv{query}", "m.duckdb", *POPULAR, "--show-sql"
        ).err
        failures = {
            f"cut.csv{query}": "transfer",
            f"no.csv{query}": "no file",
            f"ratings.csv{query}x": "refused",
        }
        for name, message in failures.items():
            output_text += (error := cli("train", f"{url}/{name}", "m.duckdb", status=1).err)
            assert message in error
        output = ["sql", "SELECT 1 AS a", "--output", f"{url}/top.csv{query}"]
        assert "--force" in cli(*output, status=1).err and not uploads
        output_text += cli(*output, "--force").err
        Path("lists.csv").write_text("user_id,item_id,rank\n1,3,1\n")
        both_lists = ["--lists", f"{url}/lists.csv{query}", "--lists", "lists.csv"]
        output_text += "".join(cli("evaluate", *both_lists, f"{url}/ratings.csv{query}"))

    assert uploads == {"/top.csv": b"a\n1\n"}
    assert read_model_ratings("m.duckdb") == [(1, 2, 5), (1, 3, 1), (2, 2, 4), (2, 4, 2)]
    assert SECRET not in output_text and SECRET.encode() not in Path("m.duckdb").read_bytes()


@pytest.mark.parametrize(
    ("statuses", "error"),
    [
        ([503, 429, 500, 200], None),
        ([302, 200], None),
        ([503] * 5, "HTTP 503"),
        ([202], "HTTP 202"),
        ([206], "HTTP 206"),
        ([400], "HTTP 400"),
    ],
)
def test_get_retries_transient_statuses_and_requires_200(tmp_path, statuses, error):
    remaining = list(statuses)

    def handle_request(request):
        status = remaining.pop(0)
        send_response(request, status, CSV if status == 200 else b"", {"Location": "/moved.csv"})

    with serve_http(handle_request) as url:
        if error:
            with pytest.raises(CfsqlError, match=error):
                download_source(f"{url}/a.csv", tmp_path / "copies")
        else:
            (copy,) = download_source(f"{url}/a.csv", tmp_path / "copies")
            assert copy.read_bytes() == CSV
    assert remaining == []


def test_retry_waits_for_retry_after_up_to_a_limit(tmp_path, monkeypatch):
    delays, responses = [], [(429, "7"), (503, "86400"), (200, "")]
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=delays.append))

    def handle_request(request):
        status, retry_after = responses.pop(0)
        send_response(request, status, CSV, {"Retry-After": retry_after})

    with serve_http(handle_request) as url:
        download_source(f"{url}/a.csv", tmp_path / "copies")
    assert delays == [7, 60]


def test_content_encoding_is_left_to_the_size_limited_reader(tmp_path):
    body = gzip.compress(CSV)

    def handle_request(request):
        send_response(request, 200, body, {"Content-Encoding": "gzip"})

    with serve_http(handle_request) as url:
        (copy,) = download_source(f"{url}/a.csv", tmp_path / "copies")
    assert copy.read_bytes() == body


@pytest.mark.parametrize("statuses", [[503, 429, 201], [301], [302], [303], [307], [308]])
def test_put_resends_the_body_on_retry_and_fails_on_redirect(cli, statuses):
    bodies = []

    def handle_request(request):
        if request.command == "PUT":
            bodies.append(read_body(request))
            send_response(request, statuses[len(bodies) - 1], headers={"Location": "/login"})
        else:
            send_response(request, 200 if request.path == "/login" else 404)

    is_stored = statuses[-1] == 201
    with serve_http(handle_request) as url:
        command = ["sql", "SELECT 1 AS a", "--output", f"{url}/a.csv"]
        stderr = cli(*command, status=0 if is_stored else 1).err

    assert bodies == [b"a\n1\n"] * len(statuses)
    assert is_stored or f"(HTTP {statuses[0]}): the redirect" in stderr


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("https://ann:p/w@host/a.csv?token=1#sheet", "https://host/a.csv"),
        ("https://ann:p#w@host/a.csv", "https://host/a.csv"),
        ("http://host:80/v@2/a.csv?to=ann@home", "http://host:80/v@2/a.csv"),
        ("https://token@host/a.csv", "https://host/a.csv"),
        ("az://box/a.csv?sv=1&sig=2", "az://box/a.csv"),
        ("s3://shop/day=?/ann@home.csv", "s3://shop/day=?/ann@home.csv"),
        ("abfss://box@team.dfs.core.windows.net/a", "abfss://box@team.dfs.core.windows.net/a"),
    ],
)
def test_redacted_address_omits_login_and_query(address, expected):
    assert redact_address(address) == expected
