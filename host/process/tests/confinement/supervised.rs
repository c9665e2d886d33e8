//! Isolation that namespaces provide, and that the supervisor provides when namespaces are unavailable.

use std::os::unix::fs::{MetadataExt, symlink};
use std::process::Stdio;

use a2a_host_contract::Access;
use a2a_host_egress::Policy;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::Command;

use crate::fixture::{Fixture, has_namespaces, read_next_line};
use crate::{Case, cases};

pub const CASES: &[Case] = cases![
    child_connects_to_its_own_listeners,
    child_cannot_reach_or_share_other_listeners,
    plugin_port_is_reserved_until_its_program_listens,
    sockets_cannot_leave_the_loopback_device,
    no_data_reaches_another_machine_on_a_permitted_port,
    child_opens_its_own_terminals_only,
    metadata_changes_apply_to_writable_files_only,
    signals_and_priorities_apply_to_own_processes_only,
];

/// Formats a shell command that runs `source`, which must contain no single quote.
fn format_python(source: &str) -> String {
    format!(
        "/usr/bin/python3 -I -S -c '
import errno, fcntl, os, select, socket, sys
def get_error(function, *args):
    try:
        function(*args)
    except OSError as error:
        return errno.errorcode[error.errno]
{source}'"
    )
}

async fn child_connects_to_its_own_listeners() {
    let source = r#"
def check_exchange(server, client):
    peer = server.accept()[0]
    client.sendall(b"ping")
    client.close()
    assert peer.makefile().read() == "ping"

for host in ["127.0.0.1", "0.0.0.0"]:
    with socket.socket() as probe:
        probe.bind((host, 0))
        address = ("127.0.0.1", probe.getsockname()[1])
    client = socket.socket()
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    assert get_error(client.connect, address) == "ECONNREFUSED"
    server = socket.socket()
    server.bind((host, address[1]))
    server.listen()
    client.connect(address)
    assert client.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY) and not client.get_inheritable()
    check_exchange(server, client)

    client = socket.socket(socket.AF_INET, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    client.bind(("127.0.0.1", 0))
    assert client.connect_ex(address) == errno.EINPROGRESS
    select.select([], [client], [])
    assert client.connect_ex(address) in (0, errno.EISCONN)
    check_exchange(server, client)

    if not os.fork():
        socket.create_connection(("localhost", address[1])).sendall(b"forked")
        os._exit(0)
    assert server.accept()[0].recv(9) == b"forked"
    os.wait()
    server.close()
    assert get_error(socket.socket().connect, address) == "ECONNREFUSED"
"#;
    Fixture::new().assert_succeeds(&format_python(source)).await;
}

async fn child_cannot_reach_or_share_other_listeners() {
    let service = tokio::net::TcpSocket::new_v4().unwrap();
    service.set_reuseport(true).unwrap();
    service.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let port = service.local_addr().unwrap().port();
    let _service = service.listen(1).unwrap();
    let source = format!(
        r#"
print(get_error(socket.socket().connect, ("127.0.0.1", {port})))
server = socket.socket()
server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
print(get_error(server.bind, ("127.0.0.1", {port})))"#
    );
    let expected = if has_namespaces() { "ECONNREFUSED\nNone\n" } else { "EACCES\nEADDRINUSE\n" };
    assert_eq!(Fixture::new().assert_succeeds(&format_python(&source)).await, expected);

    let fixture = Fixture::new();
    let source = "server = socket.create_server((\"127.0.0.1\", 0))\nprint(server.getsockname()[1], flush=True)\ninput()";
    let mut other_child = fixture.spawn(&format_python(source)).await.unwrap();
    let other_port = read_next_line(&mut other_child).await;
    Fixture::new().assert_fails(&format!("attempt connect 127.0.0.1:{other_port}")).await;
}

async fn plugin_port_is_reserved_until_its_program_listens() {
    let mut fixture = Fixture::new();
    fixture.options.listen = true;
    let mut owner = fixture.spawn("read line; attempt serve 0.0.0.0:{port}").await.unwrap();
    let port = owner.port().unwrap();
    let source = format!("print(get_error(socket.socket().bind, (\"127.0.0.1\", {port})))");
    let expected = if has_namespaces() { "None\n" } else { "EADDRINUSE\n" };
    assert_eq!(Fixture::new().assert_succeeds(&format_python(&source)).await, expected);

    owner.stdin = None;
    assert_eq!(read_next_line(&mut owner).await, "listening\n");
    let mut reply = String::new();
    TcpStream::connect(("127.0.0.1", port)).await.unwrap().read_to_string(&mut reply).await.unwrap();
    assert_eq!(reply, "served");
}

async fn sockets_cannot_leave_the_loopback_device() {
    let source = r#"
client = socket.socket()
print(client.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16).rstrip(b"\0").decode())
print(get_error(client.setsockopt, socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b""))
print([name for _, name in socket.if_nameindex()][0])"#;
    let expected = if has_namespaces() { "\nNone\nlo\n" } else { "lo\nEPERM\nlo\n" };
    assert_eq!(Fixture::new().assert_succeeds(&format_python(source)).await, expected);
}

/// Building the test network requires namespaces. The host inside it then simulates a system without them.
async fn no_data_reaches_another_machine_on_a_permitted_port() {
    if has_namespaces() {
        let mut command = Command::new("unshare");
        command
            .args(["--map-root-user", "--net"])
            .arg(std::env::current_exe().unwrap())
            .arg("--two-machines");
        assert!(command.status().await.unwrap().success());
    }
}

/// Runs in a private network namespace, and links it to a second one that has a listener on port 8099.
pub async fn run_with_second_machine() {
    let mut command = Command::new("unshare");
    command.arg("--net").arg(std::env::current_exe().unwrap()).args(["--attempt", "serve", "0.0.0.0:8099"]);
    let mut server = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    BufReader::new(server.stdout.take().unwrap()).read_line(&mut String::new()).await.unwrap();
    let script =
        "PATH=$PATH:/usr/sbin:/sbin; ip link set lo up; ip link add near type veth peer name far netns $0
        ip address add 10.9.0.1/24 dev near; ip link set near up
        nsenter --target $0 --net sh -ec 'ip address add 10.9.0.2/24 dev far; ip link set far up'";
    let server_pid = server.id().unwrap().to_string();
    assert!(Command::new("sh").args(["-ec", script, &server_pid]).status().await.unwrap().success());
    let reply = std::io::read_to_string(std::net::TcpStream::connect("10.9.0.2:8099").unwrap()).unwrap();
    assert_eq!(reply, "served");

    crate::system::simulate_system("no namespaces");
    let mut fixture = Fixture::new();
    fixture.policy = Policy::from_origins(["http://127.0.0.1:8099".parse().unwrap()]);
    let source = r#"
import ctypes
def is_reachable():
    client = socket.socket()
    client.settimeout(0.5)
    return client.connect_ex(("10.9.0.2", 8099)) == 0
print(is_reachable())
# The supervisor cannot read the address of a process that is not dumpable, so only the device binding applies.
PR_SET_DUMPABLE = 4
assert ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) == 0
print(is_reachable())"#;
    assert_eq!(fixture.assert_succeeds(&format_python(source)).await, "False\nFalse\n");
}

async fn child_opens_its_own_terminals_only() {
    let fixture = Fixture::new();
    let source = r#"
master, slave = os.openpty()
path = os.ttyname(slave)
for flags in [os.O_RDWR, os.O_RDWR | os.O_NOCTTY]:
    os.write(os.open(path, flags), b"x")
    assert os.read(master, 9) == b"x"
pid, controller = os.forkpty()
if not pid:
    os.execv("/bin/sh", ["sh", "-c", "printf controlling > /dev/tty; read line"])
assert os.read(controller, 99) == b"controlling"
print(path, flush=True)
input()"#;
    let mut owner = fixture.spawn(&format_python(source)).await.unwrap();
    let path = read_next_line(&mut owner).await;
    assert!(path.starts_with("/dev/pts/"), "{}", owner.get_stderr_tail());
    let source = format!(
        "for flags in [os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_RDWR | os.O_NOCTTY]:
    assert get_error(os.open, {:?}, flags) in (\"EACCES\", \"ENOENT\")",
        path.trim()
    );
    fixture.assert_succeeds(&format_python(&source)).await;
}

async fn metadata_changes_apply_to_writable_files_only() {
    let mut fixture = Fixture::new();
    fixture.grant("outside", Access::Read);
    symlink("../outside/file", fixture.root.join("work/link")).unwrap();
    let read_metadata = |path| {
        let metadata = fixture.root.join(path).symlink_metadata().unwrap();
        (metadata.mode() & 0o777, metadata.mtime(), metadata.mtime_nsec())
    };
    let expected_outside = read_metadata("outside/file");
    let source = r#"
def list_errors(path):
    descriptor = os.open(path, os.O_RDONLY)
    directory = os.open(os.path.dirname(path), os.O_RDONLY)
    errors = [get_error(lambda: os.chmod(os.path.basename(path), 0o600, dir_fd=directory))]
    for target in [path, descriptor, f"/proc/self/fd/{descriptor}"]:
        errors += [
            get_error(os.chmod, target, 0o640),
            get_error(os.chown, target, -1, os.getgid()),
            get_error(os.utime, target),
            get_error(lambda: os.utime(target, ns=(1, 2_000_000_003))),
        ]
    return set(errors)

assert list_errors("./file") == {None}
for path in ["../outside/file", "./link"]:
    assert list_errors(path) <= {"EPERM", "EROFS"}, path
    assert get_error(os.setxattr, path, "user.key", b"value") in ("EPERM", "EROFS")
if get_error(os.setxattr, "file", "user.key", b"value") != "ENOTSUP":
    assert os.getxattr("file", "user.key") == b"value"
    os.removexattr("file", "user.key")
    assert "user.key" not in os.listxattr("file")
os.utime("link", (5, 6), follow_symlinks=False)
assert get_error(os.chmod, "missing", 0o600) == "ENOENT"
"#;
    fixture.assert_succeeds(&format_python(source)).await;
    assert_eq!(read_metadata("work/file"), (0o640, 2, 3));
    assert_eq!(read_metadata("work/link"), (0o777, 6, 0));
    assert_eq!(read_metadata("outside/file"), expected_outside);
}

async fn signals_and_priorities_apply_to_own_processes_only() {
    let mut command = Command::new("sleep");
    let external_process = command.arg("100").process_group(0).kill_on_drop(true).spawn().unwrap();
    let source = format!(
        r#"
import resource, subprocess
def list_errors(pid):
    return {{
        get_error(os.kill, pid, 0),
        get_error(os.killpg, pid, 0),
        get_error(os.setpriority, os.PRIO_PROCESS, pid, 19),
        get_error(os.setpriority, os.PRIO_PGRP, pid, 19),
        get_error(os.sched_setaffinity, pid, os.sched_getaffinity(0)),
        get_error(resource.prlimit, pid, resource.RLIMIT_CORE, (0, 0)),
    }}

child = subprocess.Popen(["sleep", "100"], start_new_session=True)
assert list_errors(child.pid) == {{None}}
assert list_errors({}) <= {{"EPERM", "ESRCH"}}
child.terminate()
assert child.wait() == -15"#,
        external_process.id().unwrap()
    );
    Fixture::new().assert_succeeds(&format_python(&source)).await;
}
