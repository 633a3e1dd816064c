"""forget removes erased values from the bytes of a schema's database, or raises."""

import duckdb
import pyarrow
import pytest

import cfsql
from cfsql.models import schema_storage
from tests.support import parse_ratings

pytestmark = pytest.mark.slow

USER_ID, ADDRESS = "zq-person", "zq-street"


def train_model(con):
    users = pyarrow.table({"user_id": [USER_ID, "u"], "address": [ADDRESS, "here"]})
    rows = parse_ratings(f"{USER_ID}: a=5 b=4; u: a=5 b=3; v: a=4 b=2")
    return cfsql.train(con, rows, "picks", algorithm="popular", users=users)


def erase_user(model):
    cfsql.forget(model, [USER_ID])


def find_private_values(directory):
    contents = b"".join(path.read_bytes() for path in directory.iterdir())
    return [text for text in (USER_ID, ADDRESS) if text.encode() in contents]


@pytest.mark.parametrize(("version", "after_training"), [("v1.4.0", ""), ("latest", "CHECKPOINT")])
def test_erased_values_are_absent_from_file_and_wal(tmp_path, version, after_training):
    config = {"storage_compatibility_version": version}
    with duckdb.connect(tmp_path / "shop.duckdb", config=config) as con:
        for build in range(2):
            model = train_model(con)
            con.execute(f"CREATE TABLE notes_{build} AS SELECT 'kept' AS note; {after_training}")
        assert find_private_values(tmp_path) == [USER_ID, ADDRESS]
        erase_user(model)
        assert find_private_values(tmp_path) == []
        assert con.sql("FROM notes_0 UNION ALL FROM notes_1").fetchall() == [("kept",)] * 2
        assert len(model.view("users")) == 2


def test_forget_preserves_connection_state(con, read_connection_state):
    model, before = train_model(con), read_connection_state(con)
    table_count = len(con.sql("SHOW ALL TABLES"))
    erase_user(model)
    assert read_connection_state(con) == before and len(con.sql("SHOW ALL TABLES")) == table_count
    assert con.sql("SELECT current_setting('experimental_metadata_reuse')").fetchall() == [(True,)]


def test_open_transaction_is_rejected_unless_database_is_in_memory(con):
    on_disk, in_memory = train_model(con), train_model(duckdb.connect())
    con.begin()
    with pytest.raises(cfsql.CfsqlError, match="Commit first"):
        erase_user(on_disk)
    assert len(on_disk.view("users")) == 3
    in_memory.con.begin()
    erase_user(in_memory)
    assert len(in_memory.view("users")) == 2


def test_forget_fails_during_other_transaction_and_succeeds_on_retry(con, tmp_path):
    model, reader = train_model(con), con.cursor()
    reader.execute("BEGIN; FROM picks.users").fetchall()
    with pytest.raises(cfsql.CfsqlError, match=r"remain in the bytes of .*shop.duckdb"):
        erase_user(model)
    reader.rollback()
    assert find_private_values(tmp_path)
    erase_user(model)
    assert not find_private_values(tmp_path)


def test_forget_reports_remaining_metadata_if_setting_is_missing(con, monkeypatch):
    monkeypatch.setattr(schema_storage, "METADATA_REUSE_SETTING", "removed_setting")
    model = train_model(con)
    with pytest.raises(cfsql.CfsqlError, match="COPY FROM DATABASE"):
        erase_user(model)
    assert len(model.view("users")) == 2
    con.execute("DROP TABLE reviews; DROP TABLE products")
    erase_user(model)


def test_encrypted_database_needs_allow_plaintext(tmp_path, cli):
    path = tmp_path / "vault.duckdb"
    with duckdb.connect() as con:
        # Writing needs OpenSSL from the httpfs extension, or else this setting.
        con.execute(f"SET force_mbedtls_unsafe = true; ATTACH '{path}' (ENCRYPTION_KEY 'key')")
        con.execute(
            "CREATE TABLE vault.reviews AS SELECT range AS user_id, 1 AS item_id FROM range(3)"
        )
        with pytest.raises(cfsql.CfsqlError, match=r"(?s)vault is encrypted.*allow_plaintext=True"):
            cfsql.load("vault.reviews", tmp_path / "store", con=con)
        con.execute("USE vault")
        with pytest.raises(cfsql.CfsqlError, match="vault is encrypted"):
            train_model(con)
        model = cfsql.train(con, "reviews", "picks", algorithm="popular", allow_plaintext=True)
        with pytest.raises(cfsql.CfsqlError, match="vault is encrypted"):
            cfsql.forget(model, [1])
        assert cfsql.forget(model, [1], allow_plaintext=True) == 1
    for arguments in ([path], ["picks", "--db", path]):
        assert "is an encrypted database" in cli("info", *arguments, status=1).err
