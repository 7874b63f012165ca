//! PgBouncer in transaction mode, in front of the shared cluster.

use std::fs;
use std::net::TcpStream;
use std::process::{Child, Stdio};

use tempfile::TempDir;

use super::cluster::{give_to_server_user, unprivileged};
use super::{Cluster, eventually, free_port};

/// A pooler that hands its two connections to each database round in turn, so that no client keeps one.
pub struct Pooler {
    port: u16,
    watchdog: Child,
    _directory: TempDir,
}

impl Pooler {
    pub fn start() -> Pooler {
        let (directory, port) = (TempDir::new().unwrap(), free_port());
        give_to_server_user(directory.path());
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = trust\nauth_file = users\n\
             pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n",
            Cluster::shared().port()
        );
        fs::write(directory.path().join("settings"), settings).unwrap();
        fs::write(directory.path().join("users"), "\"postgres\" \"\"\n").unwrap();
        let watchdog = unprivileged("sh")
            .args(["-c", r#"PATH=$PATH:/usr/sbin; pgbouncer --quiet settings & read _; kill -KILL $!; wait"#])
            .current_dir(directory.path())
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        eventually("PgBouncer, which tests/install installs, listens", || TcpStream::connect(("127.0.0.1", port)).ok());
        Pooler { port, watchdog, _directory: directory }
    }

    pub fn port(&self) -> u16 {
        self.port
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        // Waiting closes the watchdog's pipe first.
        let _ = self.watchdog.wait();
    }
}
