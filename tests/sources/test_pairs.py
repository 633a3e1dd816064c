from cfsql.sources import ReadOptions, stage_pairs


def test_pairs_retain_every_row_and_column(workspace, write_file):
    path = write_file("rank,Product,customer,note\n10,7,2.0,b\n2,007,,a\n10,7,2.0,b\n")
    stage_pairs(workspace, path, "pairs", ReadOptions())
    pairs = workspace.con.table("pairs")
    assert pairs.columns == ["rank", "item_id", "user_id", "note"]
    assert pairs.fetchall() == [(10, "7", 2, "b"), (2, "007", None, "a"), (10, "7", 2, "b")]
    stage_pairs(workspace, path, "pairs", ReadOptions(), id_types={"user": "VARCHAR"})
    assert workspace.con.table("pairs").fetchall()[0][2] == "2.0"
