"""Installs every peer that is missing or out of date."""

from concurrent.futures import ThreadPoolExecutor

from peers import ALL, CLIENTS, JAVASCRIPT, Peer

with ThreadPoolExecutor() as pool:
    list(pool.map(Peer.install, ALL))

# Node, the type checker and the linter all look for packages beside the source.
link = CLIENTS / "node_modules"
if link.resolve() != JAVASCRIPT.path("node_modules").resolve():
    link.unlink(missing_ok=True)
    link.symlink_to(JAVASCRIPT.path("node_modules"))
