"""Runs a cfsql command once, and saves the files that a SIGKILL at each step would leave.

SIGKILL runs no handler and loses no completed write, so it leaves the directory exactly as it is
at that instant, with its locks released. A copy of the directory has the same state.
A step is a change to a directory entry, or a statement or commit on a database file.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from cfsql.cli.app import run
from cfsql.db.connection import RuntimeOptions, TracingConnection

FILE_EVENTS = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "shutil.copyfile", "shutil.rmtree"}
# No other run reads these directories, so a change in one does not make a distinct state.
TEMPORARY_DIRECTORY_PREFIX = ".cfsql-work-"


def record_kill_states(directory, command, setup=""):
    """Run `command` in `directory`, after the Python code `setup`, and return the distinct states.

    Each state is a copy of `directory`. The last one is that of the completed command.
    """
    output_directory = directory.with_name(f"{directory.name}-states")
    output_directory.mkdir()
    script = f"{setup}\nfrom tests.kill_points import main; main()"
    subprocess.run(  # in a child process, since an audit hook cannot be removed
        [sys.executable, "-c", script, output_directory, *command],
        cwd=directory,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)},
        check=True,
    )
    return sorted(output_directory.iterdir())


class StateRecorder:
    """Copies the working directory whenever it differs from the previous copy."""

    def __init__(self, output_directory):
        self.output_directory = output_directory
        self.previous_contents = None
        self.state_count = 0
        self.is_copying = False

    def record_state(self):
        if self.is_copying:  # the copy raises audit events too
            return
        self.is_copying = True
        contents = {
            path: path.is_file() and path.read_bytes()
            for path in Path().rglob("*")
            if TEMPORARY_DIRECTORY_PREFIX not in str(path)
        }
        if contents != self.previous_contents:
            shutil.copytree(".", self.output_directory / f"{self.state_count:04}", symlinks=True)
            self.previous_contents = contents
            self.state_count += 1
        self.is_copying = False

    def handle_audit_event(self, event, _arguments):
        if event in FILE_EVENTS:
            self.record_state()


def main():
    recorder, connect = StateRecorder(Path(sys.argv[1])), RuntimeOptions.connect

    class RecordedConnection(TracingConnection):
        def execute(self, query, *arguments):
            recorder.record_state()
            return super().execute(query, *arguments)

        def commit(self):
            recorder.record_state()
            self.con.commit()
            recorder.record_state()

    def connect_with_recording(resources, database=":memory:", **options):
        con = connect(resources, database, **options)
        return con if database == ":memory:" else RecordedConnection(con)

    RuntimeOptions.connect = connect_with_recording
    recorder.record_state()
    sys.addaudithook(recorder.handle_audit_event)
    status = run(sys.argv[2:])
    recorder.record_state()
    sys.exit(status)
