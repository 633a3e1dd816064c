"""Sources and --output in an object store. The servers are on loopback."""

import socket
import threading
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import duckdb
import pyarrow
import pytest

from cfsql import CfsqlError
from cfsql.db.connection import RuntimeOptions
from cfsql.db.remote import format_key_address, is_access_denied, open_remote
from cfsql.db.workspace import open_workspace
from cfsql.sources.readers import StoreInput
from cfsql.sources.readers.discovery import find_inputs
from cfsql.sources.readers.listing import download_source, is_remote_delta_table
from cfsql.sources.readers.typed import stream_delta_rows
from tests.sources.remote_support import (
    POPULAR,
    SECRET,
    read_model_ratings,
    send_response,
    serve_http,
    serve_http_expecting_no_requests,
)
from tests.support import ROOT, make_timestamped_ratings

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def s3_server():
    """moto, behind `intercept`: a function of a request that may return a substitute response."""
    moto_server = pytest.importorskip("moto.server")
    from werkzeug import Request
    from werkzeug.serving import make_server

    moto_app = moto_server.DomainDispatcherApplication(moto_server.create_backend_app)
    state = SimpleNamespace(intercept=lambda request: None)

    def handle_request(environ, start_response):
        return (state.intercept(Request(environ)) or moto_app)(environ, start_response)

    server = make_server("127.0.0.1", 0, handle_request, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    state.url = f"http://127.0.0.1:{server.server_port}"
    yield state
    server.shutdown()


@pytest.fixture(scope="module", autouse=True)
def loopback_environment(s3_server, tmp_path_factory):
    """Dummy credentials, and every endpoint on loopback, including that of instance metadata."""
    endpoints = ("AWS_ENDPOINT_URL", "AWS_METADATA_ENDPOINT", "AWS_EC2_METADATA_SERVICE_ENDPOINT")
    missing_file = str(tmp_path_factory.mktemp("aws") / "none")
    variables = {
        **dict.fromkeys(endpoints, s3_server.url),
        **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), missing_file),
        **dict.fromkeys(("AWS_REGION", "AWS_DEFAULT_REGION"), "us-east-1"),
        **dict.fromkeys(("no_proxy", "NO_PROXY"), "127.0.0.1"),
        "AWS_ACCESS_KEY_ID": "someone",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_MAX_ATTEMPTS": "1",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_PROFILE", "AWS_ENDPOINT_URL_S3"):
            patch.delenv(name, raising=False)
        for name, value in variables.items():
            patch.setenv(name, value)
        # A shared session parses botocore's service definitions once.
        session = import_module("aiobotocore.session").AioSession()
        patch.setitem(import_module("fsspec.config").conf, "s3", {"session": session})
        patch.setattr("s3fs.S3FileSystem.retries", 1)
        patch.setattr("cfsql.db.remote._BACKOFF_SECONDS", 0)
        yield


@pytest.fixture(scope="module")
def s3_client(loopback_environment):
    import s3fs

    return s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False)


@pytest.fixture
def bucket(s3_client, s3_server, cli):
    """A client of the empty bucket `shop`."""
    s3_client.mkdir("shop")
    yield s3_client
    s3_server.intercept = lambda request: None
    s3_client.rm("shop", recursive=True)


def put_objects(bucket, *keys):
    bucket.pipe({f"shop/{key}": key.encode() for key in keys})


def download_keys(address):
    """Return the keys that `address` selects, after checking each copy's content."""
    copies = download_source(address, Path("copies"))
    keys = [label.removeprefix("s3://shop/") for label in copies.values()]
    assert [copy.read_bytes().decode() for copy in copies] == keys
    return keys


def fail_listings(s3_server, prefix, status, code):
    """Fail each listing that includes `prefix`, except the first level of a directory above it."""
    from werkzeug import Response

    def intercept(request):
        listed = request.args.get("prefix")
        is_recursive = listed is not None and not request.args.get("delimiter")
        if (listed or "").startswith(prefix) or (is_recursive and prefix.startswith(listed)):
            return Response(f"<Error><Code>{code}</Code></Error>", status)

    s3_server.intercept = intercept


def test_training_reads_partitioned_parquet_and_protects_it_from_output(bucket, cli):
    rows = duckdb.connect().from_arrow(make_timestamped_ratings(items=4))
    rows.write_parquet("log", partition_by=["item_id"])
    bucket.put("log", "shop/log", recursive=True)
    bucket.put_file(str(ROOT / "data/films.csv"), "shop/films.csv")
    bucket.pipe("shop/notes.csv", b"note\nkeep me\n")
    arguments = ["s3://shop/log/*/*.parquet", "m.duckdb", "--items", "s3://shop/films.csv"]
    stderr = cli("train", *arguments, *POPULAR, "--show-sql").err

    expected = rows.select("user_id, item_id, rating").order("ALL").fetchall()
    assert read_model_ratings("m.duckdb") == expected
    assert "of s3://shop/log/item_id=1/" in stderr
    assert SECRET not in stderr and SECRET.encode() not in Path("m.duckdb").read_bytes()

    command = ["recommend", "m.duckdb", "--all", "--output"]
    for n in (1, 2):
        cli(*command, "s3://shop/lists.csv", "-n", n)
    assert bucket.cat("shop/lists.csv").decode() == cli(*command[:3], "-n", 2).out
    assert "title" in bucket.cat("shop/lists.csv").decode()
    assert "--force" in cli(*command, "s3://shop/notes.csv", status=1).err
    source = f"s3://{bucket.glob('shop/log/*/*.parquet')[0]}"
    assert "is an input" in cli(*command, source, "--force", status=1).err

    model_bytes = Path("m.duckdb").read_bytes()
    assert "There is no file" in cli("train", "s3://shop/none.csv", "m.duckdb", status=1).err
    assert Path("m.duckdb").read_bytes() == model_bytes


def test_remote_store_is_a_source_and_not_an_output_directory(bucket, cli, s3_server):
    put_objects(bucket, "store/1.cfsql.parquet", "store/.committed/2.cfsql.parquet")
    with open_workspace(RuntimeOptions()) as workspace:
        (store,) = find_inputs(workspace, "s3://shop/store", None)
        assert isinstance(store, StoreInput)
        assert (store.directory / ".committed/2.cfsql.parquet").is_file()

    command = ["sql", "SELECT 1", "--output", "s3://shop/store/a.parquet"]
    assert "part of a store" in cli(*command, status=1).err
    fail_listings(s3_server, "store/", 503, "ServiceUnavailable")
    assert "HTTP 503" in cli(*command, status=1).err


def test_directories_and_globs_select_the_same_files_as_on_disk(bucket):
    parts = ["log/day=1/a.parquet", "log/day=2/a.parquet"]
    suffixless, markers = "log/day=2/b_00001", ["log/_SUCCESS", "log/_temporary/0/a.parquet"]
    put_objects(bucket, *parts, suffixless, *markers, "log2/a.parquet")
    expected_by_source = {
        "log": [*parts, suffixless],
        "log/": [*parts, suffixless],
        "log/*/*.parquet": parts,
        "log/**/*.parquet": parts,
        "log/day=[2-3]": [parts[1], suffixless],
        "log?/*": ["log2/a.parquet"],
    }
    for source, expected in expected_by_source.items():
        assert download_keys(f"s3://shop/{source}") == expected, source


def test_keys_may_contain_any_character(bucket):
    keys = ["a::b/c::d.csv", f"{'оценки' * 12}/a.csv"]
    put_objects(bucket, *keys)

    for source, key in zip([keys[0], "оценки" * 12], keys, strict=True):
        assert not is_remote_delta_table(f"s3://shop/{source}")
        assert download_keys(f"s3://shop/{source}") == [key]


@pytest.mark.parametrize(
    ("status", "code", "message"), [(403, "AccessDenied", "refused"), (503, "SlowDown", "HTTP 503")]
)
def test_failed_listing_is_an_error(bucket, s3_server, status, code, message):
    put_objects(bucket, "log/day=1/a.parquet", "log/day=2/a.parquet")
    fail_listings(s3_server, "log/day=2/", status, code)

    for source in ("log/*/*.parquet", "log"):
        with pytest.raises(CfsqlError, match=message):
            download_keys(f"s3://shop/{source}")


def test_credentials_may_be_limited_to_the_source_prefix(bucket, s3_server):
    from werkzeug import Response

    def deny_other_listings(request):
        if not request.args.get("prefix", "a/log/").startswith("a/log/"):
            return Response("<Error><Code>AccessDenied</Code></Error>", 403)

    put_objects(bucket, "a/log/1.parquet")
    s3_server.intercept = deny_other_listings

    assert download_keys("s3://shop/a/log/*.parquet") == ["a/log/1.parquet"]


def test_object_replaced_during_download_is_an_error(bucket, s3_server, monkeypatch):
    def replace_object(request):
        if request.headers.get("Range", "").startswith("bytes=100-"):
            bucket.pipe("shop/a.csv", b"2" * 200)

    bucket.pipe("shop/a.csv", b"1" * 200)
    monkeypatch.setattr("s3fs.S3FileSystem.default_block_size", 100)
    s3_server.intercept = replace_object

    with pytest.raises(CfsqlError, match="modified during the download"):
        download_source("s3://shop/a.csv", Path("copies"))


def test_s3_errors_name_the_address_without_secrets(bucket, cli, monkeypatch):
    def get_error(source):
        return cli("train", source, "m.duckdb", status=1).err

    def deny_request(request):
        send_response(request, 403, b"<Error><Code>InvalidAccessKeyId</Code></Error>")

    def disconnect(request):
        request.connection.shutdown(socket.SHUT_RDWR)

    for missing in ("s3://shop/log/*.csv", "s3://other/orders.csv"):
        assert f"There is no file {missing}" in get_error(missing)
    assert SECRET not in get_error(f"s3://someone:{SECRET}@shop/log")
    for handler, message in (
        (deny_request, "Access to s3://shop/log"),
        (disconnect, "The transfer of"),
    ):
        with serve_http(handler) as url:
            monkeypatch.setenv("AWS_ENDPOINT_URL", url)
            assert message in get_error("s3://shop/log")


@pytest.mark.parametrize(
    ("marker", "sources"),
    [
        ("_delta_log/0.json", ["env=a/lake/day=1", "env=a/lake/day=1/*", "*/*/*/*.parquet"]),
        ("metadata/v1.metadata.json", ["env=a/lake/day=*/*.parquet", "env=a"]),
        (".hoodie/hoodie.properties", ["env=a/lake/**/*.parquet"]),
    ],
)
def test_files_inside_a_table_are_rejected(bucket, marker, sources):
    put_objects(bucket, f"env=a/lake/{marker}", data_key := "env=a/lake/day=1/a.parquet")

    for source in sources:
        with pytest.raises(CfsqlError, match=r"s3://shop/env=a/lake is an? .* table"):
            download_keys(f"s3://shop/{source}")
    if marker.startswith("_delta_log"):
        assert download_keys(f"s3://shop/{data_key}") == [data_key]
        with (
            pytest.raises(CfsqlError, match="Delta Lake"),
            open_workspace(RuntimeOptions()) as workspace,
        ):
            find_inputs(workspace, [f"s3://shop/{data_key}"] * 2, None)


def test_table_beside_the_source_is_ignored(bucket):
    put_objects(bucket, "lake/_delta_log/0.json", "lake2/a.parquet", "lake2/metadata/a.md")

    assert download_keys("s3://shop/lake*/a.parquet") == ["lake2/a.parquet"]


def test_delta_table_yields_its_live_rows(bucket, cli):
    deltalake = pytest.importorskip("deltalake")
    rows = duckdb.connect().from_arrow(make_timestamped_ratings(items=3))
    deltalake.write_deltalake("lake", make_timestamped_ratings(items=3, seed=1))
    overwrite = {"mode": "overwrite", "schema_mode": "overwrite", "partition_by": ["item_id"]}
    deltalake.write_deltalake("lake", rows.to_arrow_table(), **overwrite)
    deltalake.DeltaTable("lake").delete("user_id = 3")
    deltalake.DeltaTable("lake").update({"rating": "1"}, predicate="user_id = 4")
    bucket.put("lake", "shop/lake", recursive=True)
    live = rows.filter("user_id <> 3").select("user_id, item_id, if(user_id = 4, 1, rating)")

    for table in ("lake", "s3://shop/lake"):
        cli("train", table, "m.duckdb", *POPULAR)
        assert read_model_ratings("m.duckdb") == live.order("ALL").fetchall()
        assert "delta_scan(" in cli("train", f"{table}/*/*.parquet", "m.duckdb", status=1).err


@pytest.mark.parametrize("is_endpoint_in_profile", [False, True])
def test_delta_uses_the_aws_profile(bucket, s3_server, monkeypatch, is_endpoint_in_profile):
    pytest.importorskip("deltalake").write_deltalake("lake", pyarrow.table({"user_id": [7]}))
    bucket.put("lake", "shop/lake", recursive=True)
    profile = f"[profile lake]\naws_access_key_id = from-profile\naws_secret_access_key = {SECRET}"
    Path("config").write_text(f"{profile}\nendpoint_url = {s3_server.url}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(Path("config").absolute()))
    monkeypatch.setenv("AWS_PROFILE", "lake")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    if is_endpoint_in_profile:
        monkeypatch.delenv("AWS_ENDPOINT_URL")
        monkeypatch.setenv("AWS_ENDPOINT", s3_server.url)  # deltalake's fallback stays on loopback
    signatures = []
    s3_server.intercept = lambda request: signatures.append(request.headers.get("Authorization"))

    with stream_delta_rows("s3://shop/lake") as batches:
        assert batches.read_all().to_pylist() == [{"user_id": 7}]
    assert {"Credential=from-profile/" in str(signature) for signature in signatures} == {True}


@pytest.mark.parametrize(
    "connection_string",
    [
        f"AccountName=other;AccountKey={SECRET};BlobEndpoint={{url}}/other",
        f"BlobEndpoint={{url}}/team2;SharedAccessSignature=sig={SECRET}",
    ],
)
def test_azure_connection_string_for_another_account_is_rejected(monkeypatch, connection_string):
    address = "abfss://box@team.dfs.core.windows.net/a.csv"
    with serve_http_expecting_no_requests() as url:  # adlfs would use this endpoint, not the host
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection_string.format(url=url))
        with pytest.raises(CfsqlError, match="in the account team") as caught, open_remote(address):
            pass
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (OSError("Forbidden: b/shop/o"), True),  # gcsfs
        (type("HttpError", (Exception,), {"code": 401})(), True),  # gcsfs
        (type("HttpResponseError", (Exception,), {"status_code": 403})(), True),  # Azure
        (type("HttpResponseError", (Exception,), {"status_code": 503})(), False),
        (OSError("No space left on device"), False),
    ],
)
def test_access_errors_of_each_library_are_recognized(error, expected):
    assert is_access_denied(error) is expected


@pytest.mark.parametrize("origin", ["s3://box", "abfss://box@team.dfs.core.windows.net"])
def test_key_address_has_the_origin_of_the_source_address(origin):
    assert format_key_address(f"{origin}/log/*", "box/log/day=1/a") == f"{origin}/log/day=1/a"
    assert format_key_address(f"{origin}/log/*", "box") == origin
