"""Runs the dbt guide as it is written, including its install command."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, posix_only
from tests.test_docs import BLOCK, is_matching_output, run_block


@pytest.mark.slow
@posix_only
@pytest.mark.skipif(not shutil.which("python3.14"), reason="dbt needs Python 3.14")
def test_dbt_guide_installs_dbt_and_builds_recommendations(tmp_path, monkeypatch):
    local_artifacts = shutil.ignore_patterns(".venv-dbt", "target", "*.duckdb")
    shutil.copytree(ROOT / "docs/guides", tmp_path / "docs/guides", ignore=local_artifacts)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    # Compile only the modules that dbt imports, and only once.
    monkeypatch.setenv("PIP_COMPILE", "false")
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    (block,) = BLOCK.finditer((ROOT / "docs/guides/dbt.md").read_text("utf-8"))

    stdout = run_block(block, {})

    assert is_matching_output(stdout, block["printed"]), stdout
