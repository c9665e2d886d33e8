"""The official SDKs verify the host's signed card with the key that it publishes."""

import json
import subprocess
from urllib.request import Request, urlopen

import pytest

from harness.clients import Address, Client, ClientError
from harness.host import BINARY, Host
from harness.mock_server import Response, run_mock_server

pytestmark = pytest.mark.needs("verify")

# Signers and verifiers tend to disagree on non-ASCII text, default values and empty lists.
CARD = {
    "name": "Prüfer ✓",
    "pushNotifications": False,
    "extensions": [{"uri": "urn:example:optional", "required": False, "params": {"ratio": 0.5, "size": 3}}],
    "skills": [{"id": "plain", "name": "Plain", "description": "Has no tags."}],
}


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    directory = tmp_path_factory.mktemp("signed")
    subprocess.run([BINARY, "key", "signing", directory / "card.jwk"], check=True)
    settings = {"agentCard": CARD | {"signing": {"keyFile": "card.jwk"}}, "backend": "echo"}
    with Host(directory, settings, {}).running() as host:
        yield host


@pytest.fixture(scope="module")
def keys(host):
    return json.load(urlopen(f"{host.url}/.well-known/jwks.json"))


def test_signed_card_verifies(driver, sdk, host, keys):
    assert Client(driver(sdk.name), host).call("verify", **keys)["name"] == CARD["name"]


def test_modified_card_fails_verification(driver, sdk, host, keys):
    def mirror_card(request):
        version = {name: value for name, value in request.headers.items() if name.lower() == "a2a-version"}
        card = json.load(urlopen(Request(host.url + request.path, headers=version)))
        return Response(json.dumps(card | changes))

    changes = {}
    with run_mock_server(mirror_card) as mirror:
        client = Client(driver(sdk.name), Address(mirror.url, host.key))
        assert client.call("verify", **keys)["name"] == CARD["name"]
        changes["description"] = "Changed on the way."
        with pytest.raises(ClientError, match="No valid signature"):
            client.call("verify", **keys)
