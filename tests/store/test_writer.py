import pytest

from cfsql.store import writer

PART_NAMES = ("1.parquet", "2.parquet", "3.parquet")


@pytest.mark.parametrize("completed_count", range(len(PART_NAMES)))
def test_interrupted_commit_replaces_all_parts_or_none(tmp_path, monkeypatch, completed_count):
    """The commit stops after `completed_count` parts have moved, and the next writer recovers."""
    moved_paths = []

    def rename_until_interrupt(source, target):
        if len(moved_paths) == completed_count:
            raise InterruptedError
        moved_paths.append(source.replace(target))

    for name in PART_NAMES:
        (tmp_path / name).write_text("old")
    with (
        monkeypatch.context() as patch,
        pytest.raises(InterruptedError),
        writer.lock_for_write(tmp_path),
    ):
        patch.setattr(writer, "replace_file", rename_until_interrupt)
        for name in PART_NAMES:
            (writer.create_staging_directory(tmp_path) / name).write_text("new")
        writer.commit_parts(tmp_path)

    with writer.lock_for_write(tmp_path):
        assert {(tmp_path / name).read_text() for name in PART_NAMES} in ({"old"}, {"new"})
