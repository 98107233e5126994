"""What leaves the study: no connection beyond loopback, and no name or id in MLflow, Prefect, the model or git."""

import ipaddress
import re
import sys

import pytest
from processes import LOOPBACK_ONLY, require
from studies import PLANTED_ID, PLANTED_NAME, admit, command, commit, copied, traced, write

from cxr.study import artifacts

ADDRESS = re.compile(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"')


def beyond_loopback(log):
    """A look-up counts too, even at a name server on this machine."""
    lines = [(line, ADDRESS.search(line)) for line in log.read_text().splitlines()]
    return [
        line
        for line, found in lines
        if found and ("htons(53)" in line or not ipaddress.ip_address(found[1]).is_loopback)
    ]


def test_the_demo_and_its_children_attempt_no_connection_beyond_loopback(first, tmp_path):
    require(*LOOPBACK_ONLY, "strace", "--output=/dev/null", "true")
    log = first.root.parent / "connections"
    assert "127.0.0.1" in log.read_text()
    assert log.read_text().count('"stage", "train"') >= 1
    assert beyond_loopback(log) == []

    # The same watch sees a grandchild's attempt. The namespace has no route, so nothing is sent.
    attempt = "import socket; socket.socket().connect_ex(('192.0.2.1', 9))"
    command(tmp_path, *traced(tmp_path / "log"), "sh", "-c", '"$@"; true', "sh", sys.executable, "-c", attempt)
    assert len(beyond_loopback(tmp_path / "log")) == 1


def leaks(study):
    commit(study.root)
    folders = [study.local / "artifacts", study.local / "prefect", artifacts.MODEL.at(study)]
    files = [
        *study.root.glob("mlflow.db*"),
        *(file for folder in folders for file in folder.rglob("*") if file.is_file()),
    ]
    contents = {file: file.read_bytes() for file in files}
    contents["git"] = command(
        study.root, "git", "cat-file", "--batch-all-objects", "--batch", errors="replace"
    ).stdout.encode()
    assert len(contents) > 20
    return [
        place for place, content in contents.items() if re.search(f"(?i){PLANTED_NAME}|{PLANTED_ID}".encode(), content)
    ]


@pytest.mark.long
def test_a_planted_name_and_id_reach_nothing_after_a_good_run_or_a_failing_one(ward, tmp_path):
    study = copied(ward, tmp_path)
    assert PLANTED_ID in (study.outputs / "splits.csv").read_text()
    write(study.root / "worksheet.csv", PLANTED_NAME)
    write(study.root / "notes.md", "Good run")
    assert leaks(study) == []

    sheet = admit(tmp_path / "new", range(100, 104))
    for file in sheet.parent.glob("*.dcm"):
        file.write_bytes(file.read_bytes()[:-9000])
    command(study.root, "cxr", "data", "add", sheet.parent, "--labels", sheet)
    assert "unreadable" in command(study.root, "cxr", "run", status=1).stderr
    assert PLANTED_NAME in command(study.root, "cxr", "monitor", f"{PLANTED_NAME} gone", status=1).stderr
    assert leaks(study) == []
    write(study.root / "notes.md", PLANTED_NAME)
    assert leaks(study) == ["git"]
