//! Standard input and output, on the reactor where they are sockets (as Node gives them) or pipes (as Python does).
//!
//! Anything else, such as a terminal or a file, goes through tokio's blocking pool, at twice the cost of a call.

use tokio::io::{AsyncRead, AsyncWrite};

pub type Input = Box<dyn AsyncRead + Send + Unpin>;
pub type Output = Box<dyn AsyncWrite + Send + Unpin>;

#[cfg(not(unix))]
pub fn open() -> (Input, Output) {
    (Box::new(tokio::io::stdin()), Box::new(tokio::io::stdout()))
}

#[cfg(unix)]
pub fn open() -> (Input, Output) {
    use std::io;
    use std::os::fd::{AsFd, BorrowedFd};

    use tokio::net::UnixStream;
    use tokio::net::unix::pipe::{Receiver, Sender};

    fn socket(descriptor: BorrowedFd<'_>) -> io::Result<UnixStream> {
        let socket = std::os::unix::net::UnixStream::from(descriptor.try_clone_to_owned()?);
        socket.local_addr()?;
        socket.set_nonblocking(true)?;
        UnixStream::from_std(socket)
    }

    let (stdin, stdout) = (io::stdin(), io::stdout());
    let input = socket(stdin.as_fd())
        .map(|socket| Box::new(socket) as Input)
        .or_else(|_| Receiver::from_owned_fd(stdin.as_fd().try_clone_to_owned()?).map(|pipe| Box::new(pipe) as Input));
    let output = socket(stdout.as_fd())
        .map(|socket| Box::new(socket) as Output)
        .or_else(|_| Sender::from_owned_fd(stdout.as_fd().try_clone_to_owned()?).map(|pipe| Box::new(pipe) as Output));
    (input.unwrap_or_else(|_| Box::new(tokio::io::stdin())), output.unwrap_or_else(|_| Box::new(tokio::io::stdout())))
}
