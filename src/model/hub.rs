//! Published weights: fetched from the Hugging Face hub by name, pinned by hash, and cached.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt};

use safetensors::{Dtype, SafeTensors};
use sha2::{Digest, Sha256};
use ureq::tls::{Certificate, TlsConfig};

use super::{Tensor, cache};
use crate::domain::{Context, Error, Progress, Result, Unit};

const HUB: &str = "https://huggingface.co";
const FILE: &str = "model.safetensors";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const STALL_TIMEOUT: Duration = Duration::from_secs(300);
/// Bounds what a broken mirror can write to the disk.
const MAX_BYTES: u64 = 4 << 30;

/// A repository on the hub, and the SHA-256 of its `model.safetensors`.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub repo: &'static str,
    pub sha256: &'static str,
}

/// The named tensors of a [`Source`], checked against its hash.
pub struct Weights {
    source: Source,
    file: Vec<u8>,
}

impl Weights {
    pub fn fetch(source: &Source, progress: &dyn Progress) -> Result<Self> {
        let hub = env::var("HF_ENDPOINT").ok().filter(|hub| !hub.is_empty());
        Self::fetch_from(hub.as_deref().unwrap_or(HUB), &cache::cache_folder()?, source, progress)
    }

    fn fetch_from(
        hub: &str,
        cache: &Path,
        source: &Source,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let Source { repo, sha256 } = source;
        let entry = cache.join("weights").join(format!("{}-{sha256:.12}", repo.replace('/', "-")));
        let path = entry.join(FILE);
        cache::ensure(&entry, progress, |folder| {
            download(hub, source, &folder.join(FILE), progress).map_err(|error| {
                let message = format!(
                    "cannot download the weights of {repo}: {error}. Check the network \
                     (HTTPS_PROXY names a proxy, HF_ENDPOINT a mirror), or copy that \
                     repository's {FILE} to {}",
                    path.display()
                );
                Error::new(error.kind(), message)
            })
        })?;
        let remedy = || format!("cannot use {}; delete it to download it again", entry.display());
        let file = fs::read(&path).context(remedy)?;
        source.check(Sha256::new_with_prefix(&file)).context(remedy)?;
        Ok(Self { source: *source, file })
    }

    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        let fault = |cause: &dyn fmt::Display| {
            Error::internal(format!("cannot read {name} from {}: {cause}", self.source.repo))
        };
        let tensors = SafeTensors::deserialize(&self.file).map_err(|error| fault(&error))?;
        let view = tensors.tensor(name).map_err(|error| fault(&error))?;
        if view.dtype() != Dtype::F32 {
            return Err(fault(&"it does not hold 32-bit floats"));
        }
        let values = view.data().as_chunks().0.iter().copied().map(f32::from_le_bytes);
        Ok(Tensor::new(view.shape(), values.collect()))
    }
}

impl Source {
    fn check(&self, hash: Sha256) -> Result<()> {
        let found = hex::encode(hash.finalize());
        if found != self.sha256 {
            return Err(Error::corrupt(format!("the SHA-256 is {found}, not {}", self.sha256)));
        }
        Ok(())
    }
}

fn download(hub: &str, source: &Source, path: &Path, progress: &dyn Progress) -> Result<()> {
    let broken = |error: &dyn fmt::Display| Error::unavailable(error.to_string());
    let url = format!("{}/{}/resolve/main/{FILE}", hub.trim_end_matches('/'), source.repo);
    let body = agent().get(url).call().map_err(|error| broken(&error))?.into_body();
    progress.start(&format!("Downloading {}", source.repo), body.content_length(), Unit::Bytes);
    let mut reader = body.into_with_config().limit(MAX_BYTES).reader();
    let (mut file, mut hash, mut buffer) = (File::create(path)?, Sha256::new(), vec![0; 1 << 16]);
    loop {
        let length = reader.read(&mut buffer).map_err(|error| broken(&error))?;
        if length == 0 {
            return source.check(hash);
        }
        hash.update(&buffer[..length]);
        file.write_all(&buffer[..length])?;
        progress.advance(length as u64);
    }
}

/// A client that trusts the system's roots (or `SSL_CERT_FILE`) and follows the proxy variables.
fn agent() -> ureq::Agent {
    let roots = rustls_native_certs::load_native_certs().certs;
    #[allow(deprecated, reason = "public files pinned by hash need no post-quantum secrecy")]
    let cryptography = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(cryptography))
        .root_certs(roots.iter().map(|root| Certificate::from_der(root).to_owned()).into());
    let config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_per_read(Some(STALL_TIMEOUT));
    config.build().into()
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::net::TcpListener;
    use std::thread;

    use super::*;
    use crate::domain::{ErrorKind, Silent};

    const WEIGHTS: &[u8] =
        b"\x36\0\0\0\0\0\0\0{\"w\":{\"dtype\":\"F32\",\"shape\":[1],\"data_offsets\":[0,4]}}\0\0\x80\x3f";

    /// A hub that announces the length of [`WEIGHTS`], sends each of `bodies` once, and stops.
    fn hub(bodies: Vec<Vec<u8>>) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        thread::spawn(move || {
            for body in bodies {
                let mut stream = listener.accept().unwrap().0;
                BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
                write!(stream, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", WEIGHTS.len())
                    .unwrap();
                stream.write_all(&body).unwrap();
            }
        });
        address
    }

    #[test]
    fn only_a_whole_download_with_the_pinned_hash_is_kept_and_then_needs_no_hub() {
        let cache = tempfile::tempdir().unwrap();
        let source = Source { repo: "a/b", sha256: hex::encode(Sha256::digest(WEIGHTS)).leak() };
        let hub = hub(vec![WEIGHTS[..20].into(), vec![0; WEIGHTS.len()], WEIGHTS.into()]);
        let fetch = || Weights::fetch_from(&hub, cache.path(), &source, &Silent)?.tensor("w");

        let cut_short = fetch().unwrap_err();
        assert_eq!(cut_short.kind(), ErrorKind::Unavailable);
        assert!(cut_short.message().contains("Check the network"), "{cut_short}");
        assert!(fetch().unwrap_err().message().contains("SHA-256"));
        assert_eq!(fetch().unwrap().values, [1.0]);
        assert_eq!(fetch().unwrap().values, [1.0]);
    }
}
