"""IPython's tracebacks, with the Pygments version that is installed."""

import os
import re
import subprocess
import sys


def test_traceback_shows_no_escape_sequences_as_text(tmp_path):
    command = [sys.executable, "-m", "IPython", "--colors=neutral", "-c", "import json; json.loads('{')"]
    environment = {**os.environ, "IPYTHONDIR": str(tmp_path)}
    output = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120).stdout
    assert "return _default_decoder.decode(s)" in re.sub(r"\x1b\[[0-9;]*m", "", output)
