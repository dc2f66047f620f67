//! Where the service listens: a TCP address or a Unix socket.

use std::{
    fmt, fs, io,
    net::{SocketAddr, ToSocketAddrs, UdpSocket},
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::{Path, PathBuf},
    str::FromStr,
};

use tokio::net::{TcpListener, UnixListener, UnixSocket};

/// Owner and group: whoever can write to the socket can terminate machines.
const SOCKET_MODE: u32 = 0o660;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

pub enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

pub fn parse_host_port(text: &str) -> Result<SocketAddr, String> {
    // Go's ":8086" means every interface. On Linux, [::] takes IPv4 too.
    let everywhere = || if UdpSocket::bind("[::1]:0").is_ok() { "[::]" } else { "0.0.0.0" };
    let full = if text.starts_with(':') { format!("{}{text}", everywhere()) } else { text.to_owned() };
    let resolved = full.to_socket_addrs().map_err(|error| format!("expected HOST:PORT: {error}"))?;
    resolved.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the host has no address".to_owned())
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.strip_prefix("unix:").map(|rest| rest.strip_prefix("//").unwrap_or(rest)) {
            Some(path) if path.starts_with('/') => Ok(Self::Unix(path.into())),
            Some(_) => Err("expected unix:///absolute/path".into()),
            None => parse_host_port(text).map(Self::Tcp),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix://{}", path.display()),
        }
    }
}

impl Address {
    pub fn is_local(&self) -> bool {
        match self {
            Self::Tcp(address) => address.ip().to_canonical().is_loopback(),
            Self::Unix(_) => true,
        }
    }

    /// Returns the address too, with the port that was chosen if ours was 0.
    pub async fn bind(&self) -> io::Result<(Listener, Self)> {
        match self {
            Self::Tcp(address) => {
                let listener = TcpListener::bind(address).await?;
                let bound = Self::Tcp(listener.local_addr()?);
                Ok((Listener::Tcp(listener), bound))
            }
            Self::Unix(path) => {
                remove_if_stale(path)?;
                let socket = UnixSocket::new_stream()?;
                socket.bind(path)?;
                fs::set_permissions(path, fs::Permissions::from_mode(SOCKET_MODE))?;
                Ok((Listener::Unix(socket.listen(128)?), self.clone()))
            }
        }
    }
}

/// A process that was killed leaves its socket behind. Any other file, and a socket in use, is left alone.
fn remove_if_stale(path: &Path) -> io::Result<()> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|metadata| metadata.file_type().is_socket());
    let is_dead = || {
        std::os::unix::net::UnixStream::connect(path)
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    };
    if is_socket && is_dead() { fs::remove_file(path) } else { Ok(()) }
}
