import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

from cfsql.cli.app import run

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")

# The tests of each of these directories share session fixtures, so they run on one worker.
# They also take longest, so they start first.
SHARED_FIXTURE_DIRECTORIES = ("spark", "rules")


def pin_worker_to_cpus():
    """Give each xdist worker, and the processes that it starts, its own subset of the CPUs.

    cfsql and BLAS size their thread pools by CPU affinity, and extra threads only add overhead on
    small inputs. A test that needs several threads passes `threads` explicitly.
    """
    if "PYTEST_XDIST_WORKER" not in os.environ or not hasattr(os, "sched_setaffinity"):
        return
    worker_index = int(os.environ["PYTEST_XDIST_WORKER"].removeprefix("gw"))
    cpus = sorted(os.sched_getaffinity(0))
    subset_count = min(int(os.environ["PYTEST_XDIST_WORKER_COUNT"]), len(cpus))
    os.sched_setaffinity(0, cpus[worker_index % subset_count :: subset_count])


def pytest_configure():
    pin_worker_to_cpus()
    # Otherwise every child process compiles all of the cfsql modules that it imports.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_collection_modifyitems(items):
    """Assign each module to one xdist worker, so that its fixtures are built once."""
    for item in items:
        directory = item.path.parent.name
        shares_fixtures = directory in SHARED_FIXTURE_DIRECTORIES
        group = directory if shares_fixtures else f"{directory}/{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=lambda item: item.path.parent.name not in SHARED_FIXTURE_DIRECTORIES)


@pytest.fixture(scope="session")
def real_data():
    """The directory of public data sets, which may not be redistributed with the project."""
    if not os.environ.get("CFSQL_DATA"):
        pytest.skip("set CFSQL_DATA to a directory of public data sets")
    return Path(os.environ["CFSQL_DATA"]).resolve()


def install_node_client(tmp_path_factory, release):
    """Return the command of node_client.mjs with this release of DuckDB's Node.js client.

    The first xdist worker that needs a release installs it for all of them.
    """
    if not (npm := shutil.which("npm")):
        pytest.skip("Node is not installed")
    run_directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        run_directory = run_directory.parent
    script = run_directory / f"node-{release}" / "node_client.mjs"
    with FileLock(run_directory / f"node-{release}.lock"):
        if not script.exists():
            install = [npm, "install", "--silent", "--no-audit", "--prefix", script.parent]
            subprocess.run([*install, f"@duckdb/node-api@{release}"], check=True)
            Path(__file__).with_name(script.name).copy(script)
    return ["node", script]


@pytest.fixture(scope="session")
def old_duckdb(tmp_path_factory):
    """The oldest DuckDB that serves models. It has no build for this Python."""
    return install_node_client(tmp_path_factory, "1.4.2-r.1")


@pytest.fixture(scope="session")
def node_duckdb(tmp_path_factory):
    return install_node_client(tmp_path_factory, "latest")


@pytest.fixture(scope="session")
def duckdb_cli():
    """The stock duckdb program."""
    return Path(sys.executable).with_name("duckdb")


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """A function that runs a command in this process, in an empty directory, and checks `status`."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, status=0):
        capsys.readouterr()
        exited = run([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert exited == status, printed.err
        return printed

    yield run_command
    logging.getLogger("cfsql").handlers.clear()
