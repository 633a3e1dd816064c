"""The Pearson files, pasted into the stock duckdb program as docs/architecture.md shows."""

import json
import re
import subprocess

import numpy as np
import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow

# Ann, Bob and Cy by Alien, Brazil, Casablanca and Dune.
RATINGS = {"Ann": [5, 3, 4, 4], "Bob": [3, 1, 2, 3], "Cy": [1, 5, 5, np.nan]}


def compute_pearson(x, y):
    shared = np.isfinite(x) & np.isfinite(y)
    return np.corrcoef(np.array([x, y])[:, shared])[0, 1]


def test_pasted_files_compute_pearson_correlation(duckdb_cli):
    page = (ROOT / "docs/architecture.md").read_text()
    script, documented_output = re.search(
        r"Pearson by hand.*?```sql(.*?)```\s*```text(.*?)```", page, re.S
    ).groups()
    script = re.sub(r"-- paste (\S+)", lambda file: (ROOT / file[1]).read_text(), script)
    process = subprocess.run(
        [duckdb_cli, "-bail", "-json"], input=script, capture_output=True, text=True, check=True
    )
    pairs = [("Ann", "Bob"), ("Ann", "Cy"), ("Bob", "Cy")]
    expected = {(a, b): compute_pearson(RATINGS[a], RATINGS[b]) for a, b in pairs}
    actual = {
        (row["subject"], row["other"]): row["similarity"] for row in json.loads(process.stdout)
    }
    assert actual == pytest.approx(expected, abs=1e-12)
    documented_values = [float(number) for number in re.findall(r"-?\d\.\d+", documented_output)]
    assert documented_values == pytest.approx(list(expected.values()), abs=1e-3)
