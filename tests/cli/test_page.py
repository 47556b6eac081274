"""The shell examples in docs/command-line.md, through the installed script."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "command-line.md"
BLOCK = re.compile(r"^```sh\n(.*?)^```(?:\n\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)


def rounded(text):
    return re.sub(r"\d+\.\d+", lambda number: f"{float(number[0]):.7g}", text)


def test_examples(tmp_path, monkeypatch):
    """A text block straight after a shell block is what that block prints."""
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    blocks = BLOCK.findall(PAGE.read_text())
    assert blocks
    for script, printed in blocks:
        done = subprocess.run(["bash", "-ec", script], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert rounded(done.stdout) == rounded(printed or done.stdout)
