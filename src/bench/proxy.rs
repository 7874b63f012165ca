//! A TCP proxy on loopback that stands for the network between a server and its database.
//!
//! It delays, holds back or cuts traffic, and counts round trips. It never reorders or alters a byte, and
//! knows no protocol.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use parking_lot::{Condvar, Mutex};
use url::Url;

const CHUNK_BYTES: usize = 64 * 1024;
/// What one direction of a connection may hold before its sender is slowed.
const CHUNKS_IN_FLIGHT: usize = 256;

/// Forwards connections to one address until it is dropped.
pub struct Proxy {
    address: SocketAddr,
    network: Arc<Network>,
}

impl Proxy {
    /// Listens on a free port of loopback, and forwards to `upstream`.
    pub fn start(upstream: impl ToSocketAddrs) -> io::Result<Self> {
        let upstream: Vec<_> = upstream.to_socket_addrs()?.collect();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let proxy = Self { address: listener.local_addr()?, network: Arc::default() };
        let network = proxy.network.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !network.closed.load(SeqCst)) {
                // When the upstream is down, the client learns it from its connection being closed.
                let _ = TcpStream::connect(&*upstream).and_then(|server| network.join(client, server));
            }
        });
        Ok(proxy)
    }

    /// Starts a proxy in front of a PostgreSQL URL, and returns the URL that leads through it.
    pub fn in_front_of(database_url: &str) -> Result<(Self, String)> {
        const NEEDS_TCP: &str = "the proxy needs a database URL of the form postgres://HOST[:PORT]/NAME";
        let mut url = Url::parse(database_url).context(NEEDS_TCP)?;
        ensure!(!url.query_pairs().any(|(key, _)| matches!(&*key, "host" | "hostaddr" | "port")), NEEDS_TCP);
        let upstream = format!("{}:{}", url.host_str().context(NEEDS_TCP)?, url.port().unwrap_or(5432));
        let proxy = Self::start(upstream).context(NEEDS_TCP)?;
        url.set_ip_host(proxy.address.ip()).and(url.set_port(Some(proxy.address.port()))).ok().context(NEEDS_TCP)?;
        Ok((proxy, url.into()))
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Adds this much to every round trip, half in each direction.
    pub fn set_round_trip(&self, time: Duration) {
        *self.network.one_way.lock() = time / 2;
    }

    /// How often a client has spoken first, or again after hearing from the server, over all connections.
    pub fn round_trips(&self) -> u64 {
        self.network.round_trips.load(SeqCst)
    }

    /// Closes every open connection, and withdraws a pending cut. New connections are accepted.
    pub fn cut(&self) {
        *self.network.trigger.lock() = None;
        for link in self.network.links.lock().drain(..).filter_map(|link| link.upgrade()) {
            let _ = link.client.shutdown(Shutdown::Both);
            let _ = link.server.shutdown(Shutdown::Both);
        }
    }

    /// Delivers the next request that holds `marker`, and closes its connection so that the reply is lost.
    ///
    /// An empty marker stands for any request. Any other must arrive in one read, and unencrypted.
    pub fn cut_after(&self, marker: &[u8]) {
        *self.network.trigger.lock() = Some(Trigger::Marker(marker.to_vec()));
    }

    /// Lets `passed` more round trips begin, and closes the connection of the next.
    pub fn cut_at(&self, passed: u64, loss: Loss) {
        *self.network.trigger.lock() = Some(Trigger::RoundTrip(self.round_trips() + passed + 1, loss));
    }

    /// Whether a [`Self::cut_after`] or [`Self::cut_at`] still waits for its request.
    pub fn is_cut_pending(&self) -> bool {
        self.network.trigger.lock().is_some()
    }

    /// Keeps connections open but delivers nothing, until [`Self::resume`].
    pub fn hang(&self) {
        *self.network.hung.lock() = true;
    }

    /// Delivers what was held back, and all that follows.
    pub fn resume(&self) {
        *self.network.hung.lock() = false;
        self.network.resumed.notify_all();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.network.closed.store(true, SeqCst);
        self.cut();
        self.resume();
        // The listener notices that it is closed only when `accept` returns.
        let _ = TcpStream::connect(self.address);
    }
}

/// The half of a round trip that a cut loses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Request,
    Reply,
}

/// The request at which a connection is to be cut.
enum Trigger {
    Marker(Vec<u8>),
    RoundTrip(u64, Loss),
}

/// The conditions that all connections share.
#[derive(Default)]
struct Network {
    links: Mutex<Vec<Weak<Link>>>,
    one_way: Mutex<Duration>,
    trigger: Mutex<Option<Trigger>>,
    hung: Mutex<bool>,
    resumed: Condvar,
    round_trips: AtomicU64,
    closed: AtomicBool,
}

/// One proxied connection.
struct Link {
    client: TcpStream,
    server: TcpStream,
    client_spoke_last: AtomicBool,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Request,
    Reply,
}

/// Bytes on their way, and when they arrive.
type Chunk = (Instant, Vec<u8>);

impl Network {
    fn join(self: &Arc<Self>, client: TcpStream, server: TcpStream) -> io::Result<()> {
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let link = Arc::new(Link { client, server, client_spoke_last: AtomicBool::new(false) });
        let mut links = self.links.lock();
        links.retain(|link| link.strong_count() > 0);
        links.push(Arc::downgrade(&link));
        for direction in [Direction::Request, Direction::Reply] {
            // Two threads, so that chunks travel side by side and the delay does not limit the bandwidth.
            let (sender, receiver) = mpsc::sync_channel(CHUNKS_IN_FLIGHT);
            let (network, end) = (self.clone(), link.clone());
            thread::spawn(move || network.collect(&end, direction, sender));
            let (network, end) = (self.clone(), link.clone());
            thread::spawn(move || network.deliver(&end, direction, receiver));
        }
        Ok(())
    }

    fn collect(&self, link: &Link, direction: Direction, chunks: mpsc::SyncSender<Chunk>) {
        let is_request = direction == Direction::Request;
        let mut source = if is_request { &link.client } else { &link.server };
        let mut buffer = vec![0; CHUNK_BYTES];
        while let Ok(length @ 1..) = source.read(&mut buffer) {
            let bytes = &buffer[..length];
            if !link.client_spoke_last.swap(is_request, SeqCst) && is_request {
                self.round_trips.fetch_add(1, SeqCst);
            }
            let is_due = |trigger: &mut Trigger| match trigger {
                Trigger::Marker(marker) => is_request && memchr::memmem::find(bytes, marker).is_some(),
                Trigger::RoundTrip(number, _) => is_request && self.round_trips.load(SeqCst) >= *number,
            };
            if let Some(trigger) = self.trigger.lock().take_if(is_due) {
                // Before the request goes on, so that no reply can win the race.
                let _ = link.client.shutdown(Shutdown::Both);
                if matches!(trigger, Trigger::RoundTrip(_, Loss::Request)) {
                    break;
                }
            }
            let due = Instant::now() + *self.one_way.lock();
            if chunks.send((due, bytes.to_vec())).is_err() {
                break;
            }
        }
    }

    fn deliver(&self, link: &Link, direction: Direction, chunks: mpsc::Receiver<Chunk>) {
        let mut sink = if direction == Direction::Request { &link.server } else { &link.client };
        for (due, bytes) in chunks {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            self.resumed.wait_while(&mut self.hung.lock(), |hung| *hung);
            if sink.write_all(&bytes).is_err() {
                break;
            }
        }
        let _ = sink.shutdown(Shutdown::Write);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A proxy, a client connected through it, and the server's end of that connection.
    fn connected() -> (Proxy, TcpStream, TcpStream) {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let proxy = Proxy::start(listener.local_addr().unwrap()).unwrap();
        let client = TcpStream::connect(proxy.address()).unwrap();
        (proxy, client, listener.accept().unwrap().0)
    }

    fn pass(mut from: &TcpStream, mut to: &TcpStream, bytes: &[u8]) {
        from.write_all(bytes).unwrap();
        let mut received = vec![0; bytes.len()];
        to.read_exact(&mut received).unwrap();
        assert_eq!(received, bytes);
    }

    fn is_closed(mut stream: &TcpStream) -> bool {
        !matches!(stream.read(&mut [0]), Ok(1))
    }

    #[test]
    fn delays_and_counts_round_trips() {
        let (proxy, client, server) = connected();
        proxy.set_round_trip(Duration::from_millis(10));
        let start = Instant::now();
        for _ in 0..3 {
            pass(&client, &server, b"one request");
            pass(&client, &server, b"in two parts");
            pass(&server, &client, b"reply");
        }
        assert!(start.elapsed() >= Duration::from_millis(45));
        assert_eq!(proxy.round_trips(), 3);
    }

    #[test]
    fn a_cut_closes_both_ends() {
        let (proxy, client, server) = connected();
        pass(&client, &server, b"hello");
        proxy.cut();
        assert!(is_closed(&client) && is_closed(&server));
    }

    #[test]
    fn a_cut_after_a_request_loses_only_its_reply() {
        let (proxy, client, mut server) = connected();
        proxy.cut_after(b"commit");
        pass(&client, &server, b"select");
        pass(&server, &client, b"no commit yet");
        assert!(proxy.is_cut_pending());
        pass(&client, &server, b"commit this");
        let _ = server.write_all(b"done");
        assert!(is_closed(&client) && !proxy.is_cut_pending());
    }

    #[test]
    fn a_cut_at_a_round_trip_loses_the_half_that_was_asked_for() {
        for (loss, delivered) in [(Loss::Request, ""), (Loss::Reply, "second")] {
            let (proxy, mut client, server) = connected();
            proxy.cut_at(1, loss);
            pass(&client, &server, b"first");
            pass(&server, &client, b"reply");
            client.write_all(b"second").unwrap();
            assert!(is_closed(&client));
            assert_eq!(io::read_to_string(server).unwrap(), delivered);
        }
    }

    #[test]
    fn a_hang_holds_bytes_back_without_losing_them() {
        let (proxy, mut client, mut server) = connected();
        proxy.hang();
        client.write_all(b"x").unwrap();
        server.set_read_timeout(Some(Duration::from_millis(30))).unwrap();
        assert!(server.read(&mut [0]).is_err());
        proxy.resume();
        server.set_read_timeout(None).unwrap();
        assert_eq!(server.read(&mut [0]).unwrap(), 1);
    }

    #[test]
    fn a_url_keeps_all_but_its_address() {
        let (proxy, url) = Proxy::in_front_of("postgres://me:secret@127.0.0.1:1/db?sslmode=disable").unwrap();
        assert_eq!(url, format!("postgres://me:secret@{}/db?sslmode=disable", proxy.address()));
        assert!(Proxy::in_front_of("postgres://localhost/db?host=/tmp").is_err());
    }
}
