"""Starts a host under a container runtime's seccomp profile, compiled by libseccomp as runc and crun do."""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from harness import Json

COMPARISONS = {"SCMP_CMP_NE": 1, "SCMP_CMP_EQ": 4, "SCMP_CMP_MASKED_EQ": 7}
ALLOW, ERRNO, EPERM = 0x7FFF0000, 0x00050000, 1

#: The calls that Docker's default profile denies and the host would otherwise use.
NO_NAMESPACES: Json = {
    "defaultAction": "SCMP_ACT_ALLOW",
    "syscalls": [{"names": ["unshare", "mount", "pidfd_getfd"], "action": "SCMP_ACT_ERRNO"}],
}


class Comparison(ctypes.Structure):
    _fields_ = (("index", ctypes.c_uint), ("op", ctypes.c_int), ("a", ctypes.c_uint64), ("b", ctypes.c_uint64))


def encode_action(name: str, errno: int) -> ctypes.c_uint32:
    return ctypes.c_uint32({"SCMP_ACT_ALLOW": ALLOW, "SCMP_ACT_ERRNO": ERRNO | errno}[name])


def load_profile(profile: Json) -> None:
    """Applies `profile` to the calling thread and to the processes that it starts."""
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    default_action = encode_action(profile["defaultAction"], profile.get("defaultErrnoRet", EPERM))
    context = ctypes.c_void_p(library.seccomp_init(default_action))
    for rule in profile["syscalls"]:
        arguments = [
            Comparison(argument["index"], COMPARISONS[argument["op"]], argument["value"], argument.get("valueTwo", 0))
            for argument in rule.get("args", [])
        ]
        action, array = encode_action(rule["action"], EPERM), (Comparison * len(arguments))(*arguments)
        for name in rule["names"]:
            # A runtime also skips the names that its libseccomp does not know.
            if (number := library.seccomp_syscall_resolve_name(name.encode())) != -1:
                assert library.seccomp_rule_add_array(context, action, number, len(arguments), array) == 0, name
    assert library.seccomp_load(context) == 0


def call_with_profile(profile: Json, function: Callable[[], object]) -> object:
    """Calls `function` in a new thread, so that the test's own thread stays unfiltered."""
    with ThreadPoolExecutor(1, initializer=load_profile, initargs=(profile,)) as pool:
        return pool.submit(function).result()
