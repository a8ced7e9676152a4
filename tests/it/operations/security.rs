//! Keys and certificates, on every way in.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use lookalike::client::{Client, Credentials};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tonic::{Code, Request};

use super::{ask_for_metrics, channel, is_serving, methods, metrics};
use crate::support::process::{Home, Server};
use crate::support::requests::create;
use crate::web::{Http, ROUTES};

/// The status of a call with an empty message.
async fn call(server: &Server, path: &str, key: Option<&str>) -> Code {
    let (mut client, mut request) =
        (tonic::client::Grpc::new(channel(server.port("address")).await), Request::new(()));
    if let Some(key) = key {
        request.metadata_mut().insert("authorization", format!("Bearer {key}").parse().unwrap());
    }
    client.ready().await.unwrap();
    let answer = client
        .server_streaming::<(), (), _>(
            request,
            path.parse().unwrap(),
            tonic_prost::ProstCodec::default(),
        )
        .await;
    answer.map_or_else(|status| status.code(), |_| Code::Ok)
}

#[tokio::test]
async fn every_way_in_refuses_a_missing_wrong_or_read_only_key_and_none_is_logged() {
    let home = Home::new();
    home.write("keys", "old-secret\r\n\r\nnew-secret\r\n");
    let mut command = home.command("serve --model none --listen 127.0.0.1:0 --http 127.0.0.1:0 --api-key-file keys --log trace");
    command.env("LOOKALIKE_READ_KEY", "read-secret");
    let mut server = Server::start(command);
    server.wait_for("ready");

    let refusals = [Code::Unauthenticated, Code::PermissionDenied];
    assert!(methods().len() >= 16);
    for path in methods() {
        let name = path.rsplit('/').next().unwrap();
        let writes = ["Insert", "Set", "Delete", "Create", "Update", "Rename", "Compact"]
            .iter()
            .any(|verb| name.starts_with(verb));
        for key in [None, Some(""), Some("new-secre"), Some("new-secret2")] {
            assert_eq!(call(&server, &path, key).await, Code::Unauthenticated, "{path}");
        }
        let read_only = call(&server, &path, Some("read-secret")).await;
        assert!(
            if writes {
                read_only == Code::PermissionDenied
            } else {
                !refusals.contains(&read_only)
            },
            "{path}"
        );
        for key in ["old-secret", "new-secret"] {
            assert!(!refusals.contains(&call(&server, &path, Some(key)).await), "{path}");
        }
    }
    for (key, status) in [
        ("", "401"),
        ("Bearer secret", "401"),
        ("Basic read-secret", "401"),
        ("Bearer read-secret", "200"),
    ] {
        let response =
            metrics(&server, &format!("host: example.test\r\nauthorization: {key}")).await;
        assert!(response.starts_with(&format!("HTTP/1.1 {status}")), "{response}");
        assert_eq!(response.contains("lookalike_ready"), status == "200");
    }
    let with_key = |key| Http::new(&server).with(&format!("authorization: Bearer {key}"));
    for (route, writes) in ROUTES {
        assert_eq!(Http::new(&server).ask(route).status, 401, "{route}");
        assert_eq!(with_key("new-secre").ask(route).status, 401, "{route}");
        let [reader, writer] =
            ["read-secret", "new-secret"].map(|key| with_key(key).ask(route).status);
        assert!(![401, 403].contains(&writer), "{route}");
        assert_eq!(reader, if writes { 403 } else { writer }, "{route}");
    }
    for (key, may_write) in [("read-secret", false), ("new-secret", true)] {
        assert_eq!(with_key(key).ask("GET /v1/server").json()["may_write"], may_write);
    }
    assert_eq!(Http::new(&server).ask("GET /").status, 200);
    assert!(is_serving(&channel(server.port("address")).await, "").await);
    let reflection = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo";
    assert_eq!(call(&server, reflection, None).await, Code::Ok);

    home.fails(&format!("collection list --server {}", server.url), "needs a key");
    home.ok(&format!("collection list --server {} --api-key-file keys", server.url));
    server.signal();
    server.wait_for("shutting down");
    assert!(server.log.iter().all(|entry| !entry.to_string().contains("-secret")));
}

#[tokio::test]
async fn an_open_server_must_be_asked_for_and_a_foreign_host_name_is_refused() {
    let home = Home::new();
    home.write("blank", "\n");
    home.fails("serve --model none --listen 0.0.0.0:0", "--allow-unauthenticated");
    home.fails(
        "serve --model none --listen 127.0.0.1:0 --http 0.0.0.0:0",
        "--allow-unauthenticated",
    );
    home.fails("serve --model none --listen 127.0.0.1:0 --api-key-file blank", "must hold a key");

    let (server, client) = home.serve("--model none --http 127.0.0.1:0").await;
    assert!(metrics(&server, "host: rebound.example.test:8080").await.starts_with("HTTP/1.1 403"));
    assert!(metrics(&server, "host: [::1]:8080").await.starts_with("HTTP/1.1 200"));

    create(&client, "").await.unwrap();
    let files = std::fs::read_dir(home.path("data")).unwrap().map(|file| file.unwrap().path());
    for path in files.chain([home.path("data")]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

struct Authority(CertifiedIssuer<'static, KeyPair>);

type Pem = Vec<u8>;

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn pem(&self) -> Pem {
        self.0.pem().into()
    }

    fn issue(&self) -> (Pem, Pem) {
        let (params, key) =
            (CertificateParams::new(["127.0.0.1".into()]).unwrap(), KeyPair::generate().unwrap());
        (params.signed_by(&key, &self.0).unwrap().pem().into(), key.serialize_pem().into())
    }

    fn install(&self, home: &Home) {
        let (certificate, key) = self.issue();
        home.write("server.pem", certificate);
        home.write("server.key", key);
        home.write("clients.pem", self.pem());
    }
}

/// Whether gRPC and HTTP answer a client that trusts one authority, and may have a certificate.
async fn answers(server: &Server, trusted: &Authority, signer: Option<&Authority>) -> [bool; 2] {
    let identity = signer.map(Authority::issue);
    let credentials =
        Credentials { key: None, authority: Some(trusted.pem()), identity: identity.clone() };
    let grpc = async {
        Client::connect_with(&server.url.replace("http", "https"), credentials)
            .await?
            .all_collections()
            .await
    };

    let http = metrics_over_tls(server, trusted, identity, "host: localhost").await;
    [grpc.await.is_ok(), http.contains("lookalike_ready 1")]
}

/// Empty if the handshake fails.
async fn metrics_over_tls(
    server: &Server,
    trusted: &Authority,
    identity: Option<(Pem, Pem)>,
    headers: &str,
) -> String {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(trusted.0.der().clone()).unwrap();
    #[allow(deprecated, reason = "only one provider is built")]
    let builder = rustls::ClientConfig::builder().with_root_certificates(roots);
    let config = match identity {
        None => builder.with_no_client_auth(),
        Some((certificate, key)) => {
            let chain = vec![CertificateDer::from_pem_slice(&certificate).unwrap()];
            builder
                .with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(&key).unwrap())
                .unwrap()
        }
    };
    let socket = tokio::net::TcpStream::connect(server.port("http")).await.unwrap();
    match tokio_rustls::TlsConnector::from(Arc::new(config))
        .connect("127.0.0.1".try_into().unwrap(), socket)
        .await
    {
        Ok(stream) => ask_for_metrics(stream, headers).await,
        Err(_) => String::new(),
    }
}

#[tokio::test]
async fn mutual_tls_refuses_strangers_and_follows_its_files() {
    let (home, first, second) = (Home::new(), Authority::new(), Authority::new());
    first.install(&home);
    let tls = "--tls-cert server.pem --tls-key server.key --tls-client-ca clients.pem";
    let mut server =
        home.start(&format!("--model none --http 127.0.0.1:0 --health-listen 127.0.0.1:0 {tls}"));
    server.wait_for("ready");

    assert_eq!(answers(&server, &first, Some(&first)).await, [true; 2]);
    assert_eq!(answers(&server, &first, Some(&second)).await, [false; 2]);
    assert_eq!(answers(&server, &first, None).await, [false; 2]);
    assert_eq!(answers(&server, &second, Some(&first)).await, [false; 2]);
    assert!(!metrics(&server, "host: localhost").await.contains("lookalike"));
    // A browser shows its certificate whichever website the request is for.
    let foreign = "host: localhost\r\nsec-fetch-site: cross-site";
    assert!(
        metrics_over_tls(&server, &first, Some(first.issue()), foreign)
            .await
            .starts_with("HTTP/1.1 403")
    );
    let probes = channel(server.port("health")).await;
    assert!(is_serving(&probes, "readiness").await);
    let through_probes =
        Client::connect(server.port("health")).await.unwrap().all_collections().await;
    assert!(through_probes.is_err());

    home.write("server.key", second.issue().1);
    server.wait_for("kept the old certificates");
    assert_eq!(answers(&server, &first, Some(&first)).await, [true; 2]);
    second.install(&home);
    while answers(&server, &second, Some(&second)).await != [true; 2] {
        server.wait_for("reloaded the certificates");
    }
    assert_eq!(answers(&server, &second, Some(&first)).await, [false; 2]);
    home.fails(
        "serve --listen 127.0.0.1:0 --tls-cert clients.pem --tls-key server.key",
        "not usable for TLS",
    );
}
