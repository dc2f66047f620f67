//! Mutual TLS, from files that may be replaced while we run.

use std::{path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};

#[derive(Clone, Debug)]
pub struct TlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
    pub client_ca: PathBuf,
}

type Contents = Result<[Vec<u8>; 3], String>;

pub struct Tls {
    files: TlsFiles,
    /// What the files held when last read, and the last configuration that worked.
    current: Mutex<(Contents, TlsAcceptor)>,
}

impl Tls {
    pub fn load(files: TlsFiles) -> Result<Self, String> {
        let contents = files.read();
        let acceptor = build(&contents)?;
        Ok(Self { files, current: Mutex::new((contents, acceptor)) })
    }

    /// Reads the files again: they are small, and connections are rare.
    pub fn acceptor(&self) -> TlsAcceptor {
        let (contents, mut current) = (self.files.read(), self.current.lock());
        if contents != current.0 {
            match build(&contents) {
                Ok(acceptor) => {
                    info!("TLS files reloaded");
                    current.1 = acceptor;
                }
                // A rotation replaces the files one by one, so this may pass.
                Err(cause) => warn!(cause, "TLS files changed and cannot be used; the previous ones stay in force"),
            }
            current.0 = contents;
        }
        current.1.clone()
    }
}

impl TlsFiles {
    fn read(&self) -> Contents {
        let read = |flag: &str, path: &PathBuf| {
            std::fs::read(path).map_err(|error| format!("{flag}: {}: {error}", path.display()))
        };
        Ok([read("--tls-cert", &self.cert)?, read("--tls-key", &self.key)?, read("--tls-client-ca", &self.client_ca)?])
    }
}

fn build(contents: &Contents) -> Result<TlsAcceptor, String> {
    let [cert, key, client_ca] = contents.as_ref().map_err(Clone::clone)?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut roots = RootCertStore::empty();
    for authority in certificates("--tls-client-ca", client_ca)? {
        roots.add(authority).map_err(|error| format!("--tls-client-ca: {error}"))?;
    }
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider)).build();
    // The parser's own error may quote the file.
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| "--tls-key: the file holds no PEM private key")?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .with_client_cert_verifier(verifier.map_err(|error| format!("--tls-client-ca: {error}"))?)
        .with_single_cert(certificates("--tls-cert", cert)?, key)
        .map_err(|error| format!("--tls-cert and --tls-key do not go together: {error}"))?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    // A resumed session would skip the check that the client's certificate has not expired since.
    config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
    Ok(TlsAcceptor::from(Arc::new(config)))
}

fn certificates(flag: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    let parsed = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
    parsed.filter(|all| !all.is_empty()).ok_or_else(|| format!("{flag}: the file holds no valid PEM certificate"))
}
