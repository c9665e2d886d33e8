"""`check` with each real coding agent."""

import json
import re
import subprocess

from harness import TIMEOUT_SECONDS
from harness.host import BINARY, Host


def test_check_passes_and_reports_program_version(tmp_path, agent, settings):
    host = Host(tmp_path, settings, agent.environment)
    command = [BINARY, "check", "--config", host.config, "--data-dir", host.data, "--port", "0", "--json"]
    report = json.loads(
        subprocess.run(command, env=host.environment, stdout=subprocess.PIPE, timeout=TIMEOUT_SECONDS).stdout
    )
    assert report["ok"], report
    (program,) = (finding["detail"] for finding in report["findings"] if finding["check"] == "programs")
    # copilot-runtime rejects --version.
    assert re.search("version is unknown" if agent.name == "copilot" else r": .*\d+\.\d+\.\d+", program), program
