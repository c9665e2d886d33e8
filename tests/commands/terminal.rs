//! Commands on a real pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use a2a_host_test_support::{HostBuilder, build_permission_step, get_state, wait_until};
use rustix::io::{FdFlags, fcntl_setfd};

use super::*;

struct TerminalSession {
    child: Child,
    master: File,
    screen: Arc<Mutex<Vec<u8>>>,
}

impl TerminalSession {
    /// Writes `stdin` to the command through a pipe, and connects stdout and stderr to the terminal.
    #[allow(unsafe_code)]
    fn start(builder: &HostBuilder, arguments: &[&str], stdin: &str) -> Self {
        let mut fds = [0; 2];
        // SAFETY: both pointers are to live integers, and the others may be null.
        assert_eq!(unsafe { libc::openpty(&mut fds[0], &mut fds[1], null_mut(), null_mut(), null_mut()) }, 0);
        // SAFETY: openpty has just created both descriptors, and nothing else owns them.
        let [master_fd, slave_fd] = fds.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) });
        [&master_fd, &slave_fd].iter().for_each(|fd| fcntl_setfd(fd, FdFlags::CLOEXEC).unwrap());

        let mut command = builder.build_command();
        command.args(arguments).args(["--data-dir", "data"]);
        command.stdin(Stdio::piped()).stdout(slave_fd.try_clone().unwrap()).stderr(slave_fd);
        let set_controlling_terminal = || {
            rustix::process::setsid()?;
            Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stderr())?)
        };
        // SAFETY: the closure makes two system calls, and allocates nothing.
        let mut child = unsafe { command.pre_exec(set_controlling_terminal) }.spawn().unwrap();
        child.stdin.take().unwrap().write_all(stdin.as_bytes()).unwrap();

        let (master, screen) = (File::from(master_fd), Arc::new(Mutex::new(Vec::new())));
        let (mut output, shared_screen) = (master.try_clone().unwrap(), screen.clone());
        std::thread::spawn(move || {
            let mut bytes = [0; 1024];
            while let Ok(count @ 1..) = output.read(&mut bytes) {
                shared_screen.lock().unwrap().extend_from_slice(&bytes[..count]);
            }
        });
        Self { child, master, screen }
    }

    async fn wait_for_output(&self, text: &str) -> String {
        let read_screen = || String::from_utf8_lossy(&self.screen.lock().unwrap()).into_owned();
        wait_until(text, async || Some(read_screen()).filter(|screen| screen.contains(text))).await
    }

    async fn answer_prompt(&mut self, prompt: &str, keys: &str) {
        self.wait_for_output(prompt).await;
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    async fn wait_for_exit_code(&mut self) -> Option<i32> {
        wait_until("the command to end", async || self.child.try_wait().unwrap()).await.code()
    }
}

impl Drop for TerminalSession {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

#[tokio::test]
async fn prompts_use_terminal_when_stdin_is_piped() {
    let host = build_scripted_host().start().await;
    let question =
        json!({"ask": {"kind": "question", "prompts": [{"text": "Colour?", "options": ["red", "blue"]}]}});
    let steps = json!([{"text": "once"}, build_permission_step("first\x1b[1A"), build_permission_step("second"), question]);
    let mut session = TerminalSession::start(&host, &["send"], &encode_script(steps));
    session.answer_prompt("first\\u001b[1A\"\r\n}? [y/N]", "y\n").await;
    session.answer_prompt("second\"\r\n}? [y/N]", "\n").await;
    session.answer_prompt("2. blue", "2\n").await;
    assert_eq!(session.wait_for_exit_code().await, Some(0));

    let screen = session.wait_for_output("To continue").await;
    let count = |text| screen.matches(text).count();
    assert_eq!(
        [count("once"), count("accepted:"), count("refused:"), count("[y/N]")],
        [1, 2, 1, 2],
        "{screen}"
    );
    assert!(screen.find("accepted:") < screen.find("refused:"), "{screen}");
    let tasks = host.client().call("ListTasks", json!({})).await;
    assert_contains(&host.client().get_task(&tasks["tasks"][0]).await.to_string(), r#""Colour?":"blue""#);
}

#[tokio::test]
async fn invalid_answer_reprompts_and_always_persists() {
    let host = build_scripted_host().start().await;
    let steps = json!([
        build_permission_step("npm test"),
        build_permission_step("npm test -- a"),
        build_permission_step("sudo make")
    ]);
    let mut session = TerminalSession::start(&host, &["send"], &encode_script(steps));
    session.answer_prompt("always: Allow commands that start with `npm test`", "Yes please\n").await;
    session.answer_prompt("Answer yes, always, no", "a\n").await;
    session.answer_prompt("sudo make\"\r\n}? [y/N]", "always\n").await;
    session.answer_prompt("Answer yes, no", "no: not as root\n").await;
    assert_eq!(session.wait_for_exit_code().await, Some(0));
    let screen = session.wait_for_output("refused:no: not as root").await;
    assert_eq!(["accepted:", "[y/N]"].map(|text| screen.matches(text).count()), [2, 2], "{screen}");
}

#[tokio::test]
async fn ctrl_d_detaches_and_ctrl_c_cancels() {
    let host = build_scripted_host().start().await;
    for (key, code, expected_state) in [("\x04", 3, "INPUT_REQUIRED"), ("\x03", 130, "CANCELED")] {
        let mut session =
            TerminalSession::start(&host, &["send"], &encode_script(json!([build_permission_step("ls")])));
        session.answer_prompt("[y/N]", key).await;
        assert_eq!(session.wait_for_exit_code().await, Some(code));
        assert_eq!(get_state(&host.client().call("ListTasks", json!({})).await["tasks"][0]), expected_state);
    }
}

#[tokio::test]
async fn failed_task_patch_is_offered_unless_json() {
    let host = build_scripted_host().env("PATH", std::env::var_os("PATH").unwrap()).start().await;
    assert!(
        std::process::Command::new("git")
            .args(["init", "--quiet"])
            .arg(host.path(""))
            .status()
            .unwrap()
            .success()
    );
    let (absent_id, blob_id) = ("0".repeat(40), "68f2f2366ecee637b17b015b9d3a67b0ea23d9b5");
    let patch = format!(
        "diff --git a/new b/new\nnew file mode 100644\nindex {absent_id}..{blob_id}\n\
         --- /dev/null\n+++ b/new\n@@ -0,0 +1 @@\n+half\n"
    );
    let origin = json!({"directory": host.path("").canonicalize().unwrap()});
    let metadata = json!({"from": absent_id, "to": blob_id, "clone": "one", "origin": origin});
    let steps = encode_script(json!([
        {"artifact": {"name": "patch", "text": patch, "last": true, "filename": "a.patch", "metadata": metadata}},
        {"fail": {"kind": "internal", "message": "stuck"}},
    ]));

    assert_eq!(
        TerminalSession::start(&host, &["send", "--apply", "--json"], &steps).wait_for_exit_code().await,
        Some(4)
    );
    assert!(!host.path("new").exists());
    let mut session = TerminalSession::start(&host, &["send", "--apply"], &steps);
    session.answer_prompt("Apply the patch", "y\n").await;
    assert_eq!(session.wait_for_exit_code().await, Some(4));
    assert!(host.path("new").exists());
}

#[tokio::test]
async fn serve_prints_key_and_honors_no_color() {
    for (no_color, has_color) in [("", true), ("1", false)] {
        let builder = host!().env("NO_COLOR", no_color);
        let mut session = TerminalSession::start(&builder, &["serve", "--port", "0"], "");
        let screen = session.wait_for_output("Listening on").await;
        assert_contains(&screen, std::fs::read_to_string(builder.path("data/default.key")).unwrap().trim());
        assert_eq!(screen.contains('\x1b'), has_color);
        session.answer_prompt("Listening on", "\x03").await;
        assert_eq!(session.wait_for_exit_code().await, Some(0));
    }
}

#[tokio::test]
async fn install_shows_progress_and_permissions() {
    let host = install::build_stamped_host().env("TERM", "xterm").env("NO_COLOR", "1").start().await;
    let mut session = TerminalSession::start(&host, &["plugin", "install", "v900.wasm"], "");
    let screen = session.wait_for_output("Install it? [y/N]").await;
    assert_contains(&screen, "asks NEW  backend=other");
    session.master.write_all(b"y\n").unwrap();
    session.wait_for_output("Grant all requested permissions? [y/N]").await;
    session.master.write_all(b"y\n").unwrap();
    let screen = session.wait_for_output("Installed stamped").await;
    assert!(session.child.wait().unwrap().success());
    assert_contains(&screen, "Compiling");
    let is_color_code =
        |code: &str| code.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').starts_with('m');
    assert!(!screen.split("\x1b[").skip(1).any(is_color_code), "{screen:?}");
    install::wait_for_version(&host, 900).await;
}
