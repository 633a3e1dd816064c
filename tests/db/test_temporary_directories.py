from concurrent.futures import ThreadPoolExecutor

from cfsql.db.files import create_temporary_directory


def test_abandoned_directory_is_deleted_and_one_in_use_is_not(tmp_path):
    (tmp_path / ".cfsql-work-0123456789abcdef").mkdir()
    (tmp_path / "unrelated").mkdir()
    with (
        create_temporary_directory(tmp_path) as first,
        create_temporary_directory(tmp_path) as second,
    ):
        assert {path for path in tmp_path.iterdir() if path.is_dir()} == {
            first,
            second,
            tmp_path / "unrelated",
        }
    assert list(tmp_path.iterdir()) == [tmp_path / "unrelated"]


def test_concurrent_runs_do_not_delete_each_others_directories(tmp_path):
    def write_and_read(number):
        with create_temporary_directory(tmp_path) as directory:
            (directory / "note").write_text(str(number))
            return int((directory / "note").read_text())

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(write_and_read, range(100))) == list(range(100))
