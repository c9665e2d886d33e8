//! Operations that a child attempts. If one is denied, the process prints the OS error and exits with 1.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::process::{Command, ExitCode};
use std::time::Duration;

use rustix::net::{AddressFamily, Protocol, SocketType};

pub fn main(operation: &str, args: &[&str]) -> ExitCode {
    let Err(error) = run_operation(operation, args) else { return ExitCode::SUCCESS };
    eprintln!("{error}");
    ExitCode::FAILURE
}

#[allow(unsafe_code)]
fn run_operation(operation: &str, args: &[&str]) -> io::Result<()> {
    let parse_number = |index: usize| args[index].parse::<u32>().unwrap();
    match operation {
        // Sends each further argument as a line, and streams the response to stdout.
        "send" => {
            let mut stream = TcpStream::connect(args[0].trim_start_matches("http://"))?;
            stream.write_all((args[1..].join("\r\n") + "\r\n\r\n").as_bytes())?;
            io::copy(&mut stream, &mut io::stdout()).map(drop)
        }
        "connect" => TcpStream::connect(args[0].trim_start_matches("http://")).map(drop),
        "serve" => {
            let listener = TcpListener::bind(args[0])?;
            println!("listening");
            listener.incoming().try_for_each(|stream| stream?.write_all(b"served"))
        }
        "unix" => UnixStream::connect(args[0]).map(drop),
        "stream-pair" => UnixStream::pair().map(drop),
        "datagram-pair" => UnixDatagram::pair().map(drop),
        "socket" => {
            let protocol = parse_number(2).try_into().ok().map(Protocol::from_raw);
            rustix::net::socket(
                AddressFamily::from_raw(parse_number(0) as _),
                SocketType::from_raw(parse_number(1)),
                protocol,
            )?;
            Ok(())
        }
        "call" => {
            let [call, a, b, c, d] =
                std::array::from_fn(|index| args.get(index).map_or(0, |_| parse_number(index) as usize));
            // SAFETY: the tests pass a null pointer wherever a call takes one.
            match unsafe { libc::syscall(call as _, a, b, c, d, 0usize, 0usize) } {
                ..0 => Err(io::Error::last_os_error()),
                _ => Ok(()),
            }
        }
        // Runs a script in a new session with its own output stream, as a coding agent runs a command.
        "command" => {
            let (mut reader, writer): (Box<dyn Read>, OwnedFd) = match args[0] {
                "socket" => {
                    UnixStream::pair().map(|(reader, writer)| (Box::new(reader) as _, writer.into()))?
                }
                _ => io::pipe().map(|(reader, writer)| (Box::new(reader) as _, writer.into()))?,
            };
            let mut command = Command::new("setsid");
            command.args(["sh", "-c", args[1]]).stdout(writer.try_clone()?).stderr(writer);
            let mut child = command.spawn()?;
            drop(command);
            io::copy(&mut reader, &mut io::stdout())?;
            println!("{}", child.wait()?);
            Ok(())
        }
        // Allocates this many megabytes, and holds them for this many seconds.
        "allocate" => {
            let buffer = std::hint::black_box(vec![1u8; (parse_number(0) as usize) << 20]);
            std::thread::sleep(Duration::from_secs(parse_number(1).into()));
            drop(buffer);
            Ok(())
        }
        "threads" => {
            for _ in 0..parse_number(0) {
                std::thread::Builder::new()
                    .stack_size(64 << 10)
                    .spawn(|| std::thread::sleep(crate::TEST_TIMEOUT))?;
            }
            std::thread::sleep(crate::TEST_TIMEOUT);
            Ok(())
        }
        // Starts a new session, and holds a file lock until it exits.
        "hold-lock" => {
            rustix::process::setsid()?;
            let file = std::fs::File::create(args[0])?;
            file.lock()?;
            println!("locked");
            std::thread::sleep(crate::TEST_TIMEOUT * 2);
            Ok(())
        }
        _ => panic!("unknown operation {operation}"),
    }
}
