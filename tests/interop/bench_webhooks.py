"""Measures the host's memory and descriptors against the number of undelivered webhooks.

tests/interop/run bench_webhooks.py --quiet --capture=no
"""

import json
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import pytest

from harness import TIMEOUT_SECONDS
from harness.host import Host
from harness.messages import build_request, get_state

WEBHOOK_COUNTS = (2_000, 20_000)
SENDER_COUNT = 8
SETTLING_SECONDS = 3


@dataclass(frozen=True)
class Usage:
    peak_mb: float
    descriptor_count: int


def measure_usage(host: Host) -> Usage:
    time.sleep(SETTLING_SECONDS)
    process = Path(f"/proc/{host.process.pid}")
    (peak_kb,) = re.findall(r"VmHWM:\s+(\d+)", (process / "status").read_text())
    return Usage(int(peak_kb) / 1024, len(list((process / "fd").iterdir())))


def send_tasks(host: Host, webhook_url: str, task_count: int) -> None:
    headers = {"Authorization": f"Bearer {host.key}", "A2A-Version": "1.0", "Content-Type": "application/json"}
    with closing(HTTPConnection("127.0.0.1", host.port, timeout=TIMEOUT_SECONDS)) as connection:
        for _ in range(task_count):
            params = build_request("x" * 1000, configuration={"taskPushNotificationConfig": {"url": webhook_url}})
            request = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}
            connection.request("POST", "/a2a/jsonrpc", json.dumps(request), headers)
            assert get_state(json.load(connection.getresponse())["result"]["task"]) == "COMPLETED"


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("receiver_state", ["down", "silent"])
def test_tenfold_backlog_costs_under_twice_the_memory(tmp_path: Path, receiver_state: str) -> None:
    host = Host(tmp_path, {"backend": "echo", "push": {"allow": ["127.0.0.1"]}}, {})
    # Compiling the plugin would otherwise count toward the peak.
    host.start()
    host.stop()
    usages: dict[str, Usage] = {}
    with socket.socket() as receiver, ThreadPoolExecutor(SENDER_COUNT) as executor:
        receiver.bind(("127.0.0.1", 0))
        if receiver_state == "silent":
            receiver.listen(4096)
        url = f"http://127.0.0.1:{receiver.getsockname()[1]}"
        with host.running():
            usages["idle"] = measure_usage(host)
            sent_count = 0
            for webhook_count in WEBHOOK_COUNTS:
                share = (webhook_count - sent_count) // SENDER_COUNT
                for sender in [executor.submit(send_tasks, host, url, share) for _ in range(SENDER_COUNT)]:
                    sender.result()
                sent_count = webhook_count
                usages[str(webhook_count)] = measure_usage(host)
        with host.running():
            usages["restarted"] = measure_usage(host)

    for label, usage in usages.items():
        print(f"{receiver_state:8}{label:>10}: peak {usage.peak_mb:6.1f} MB, {usage.descriptor_count} descriptors")
    small, large = (usages[str(count)] for count in WEBHOOK_COUNTS)
    assert max(large.peak_mb, usages["restarted"].peak_mb) < 2 * small.peak_mb
    assert large.descriptor_count < usages["idle"].descriptor_count + 100
