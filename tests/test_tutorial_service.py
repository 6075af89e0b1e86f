"""The tutorial from a CSV file to a served model runs as documented."""

import re
import shlex
import shutil
import subprocess
import sys

from helpers import ROOT, run_cli

import sentlab

TUTORIAL_TEXT = (ROOT / "docs" / "tutorial-service.md").read_text("utf-8")


def test_service_tutorial_produces_documented_output(tmp_path, capsys):
    shutil.copy(ROOT / re.search(r"copy `(\S+)`", TUTORIAL_TEXT)[1], tmp_path / "reviews.csv")
    *commands, serve_command = re.findall(r"^    sentlab (.*)", TUTORIAL_TEXT, re.M)
    for command in commands:
        result = run_cli(*shlex.split(command), cwd=tmp_path)
        assert result.returncode == 0, result
    assert sentlab.load(tmp_path / "reviews.sentlab").threshold["label"] == "negative"

    client_code, expected_output = re.search(
        r"```python\n(.*?)```.*?```text\n(.*?)```", TUTORIAL_TEXT, re.S
    ).groups()
    serve_command = serve_command.replace(
        "--port 8000", "--port 0"
    )  # 8000 may be another program's
    command_line = [
        sys.executable,
        "-c",
        "from sentlab.cli import main; main()",
        *serve_command.split(),
    ]
    with subprocess.Popen(command_line, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://\S+", server.stdout.readline())[0]
            exec(re.sub(r"http://[\d.:]+/", address, client_code))
        finally:
            server.kill()
    assert capsys.readouterr().out == expected_output
