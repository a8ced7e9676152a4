//! `AWS_PROFILE` and `AWS_CA_BUNDLE`, which `object_store` does not read.
//!
//! `reqsign` reads the profile, and gets its credentials by whichever way that names: keys, a
//! process, a role or single sign-on. It leaves files, processes, HTTP and hashing to its caller.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::BodyExt;
use object_store::aws::{AmazonS3Builder, AwsCredential};
use object_store::client::{HttpClient, HttpConnector, ReqwestConnector};
use object_store::{Certificate, ClientOptions, CredentialProvider};
use reqsign_aws_core::{Credential, DefaultCredentialProvider, Profile, SharedConfig};
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{
    CommandExecute, CommandOutput, FileRead, HttpSend, OsEnv, ProvideCredential, SigningCredential,
};
use ring::{digest, hmac};
use tokio::sync::Mutex;

use super::objects::PATIENCE;
use crate::domain::{Context, Error, Result};

/// A builder with the profile's settings, which the other variables then override.
pub fn builder(mut client: ClientOptions) -> Result<AmazonS3Builder> {
    let mut builder = AmazonS3Builder::new();
    let context = reqsign_core::Context::new().with_env(OsEnv).with_file_read(Machine);
    let profile = variable("AWS_PROFILE").map(|_| read_profile(&context)).transpose()?;
    let setting = |name| profile.as_ref()?.get(name).map(str::to_owned);

    if let Some(path) = variable("AWS_CA_BUNDLE").or_else(|| setting("ca_bundle")) {
        for authority in authorities(&path).context(|| format!("the CA bundle {path}"))? {
            client = client.with_root_certificate(authority);
        }
    }
    if let Some(endpoint) = setting("endpoint_url") {
        if endpoint.starts_with("http://") {
            client = client.with_allow_http(true);
        }
        builder = builder.with_endpoint(endpoint);
    }
    if let Some(region) = profile.as_ref().and_then(Profile::region) {
        builder = builder.with_region(region);
    }
    if let Some(profile) = profile.filter(|_| variable("AWS_ACCESS_KEY_ID").is_none()) {
        let http = ReqwestConnector::default().connect(&client.clone().with_timeout(PATIENCE));
        let sts = ["AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL"].into_iter().find_map(variable);
        let sts = sts.or_else(|| profile.get("endpoint_url").map(str::to_owned));
        let http = Http { client: http.map_err(|error| Error::invalid(error.to_string()))?, sts };
        let context = context.with_command_execute(Machine).with_crypto(Ring).with_http_send(http);
        builder = builder.with_credentials(Arc::new(ProfileCredentials::new(&profile, context)));
    }
    Ok(builder.with_client_options(client))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// A profile that is not there must not fall back on the machine's role, which may be another account's.
fn read_profile(context: &reqsign_core::Context) -> Result<Profile> {
    let profile = futures::executor::block_on(SharedConfig::new().load(context));
    let profile = profile.map_err(|error| Error::invalid(format!("AWS_PROFILE: {error}")))?;
    let settings = [
        "aws_access_key_id",
        "credential_process",
        "endpoint_url",
        "region",
        "role_arn",
        "sso_account_id",
    ];
    if settings.iter().any(|name| profile.get(name).is_some()) {
        return Ok(profile);
    }
    Err(Error::invalid(format!(
        "AWS_PROFILE is {:?}, and neither ~/.aws/config nor ~/.aws/credentials has such a profile",
        profile.name()
    )))
}

fn authorities(path: &str) -> Result<Vec<Certificate>> {
    let found = Certificate::from_pem_bundle(&std::fs::read(path)?).ok();
    let found = found.filter(|found| !found.is_empty());
    found.ok_or_else(|| Error::invalid("it is not a file of PEM certificates"))
}

#[derive(Debug)]
struct ProfileCredentials {
    name: String,
    provider: DefaultCredentialProvider,
    context: reqsign_core::Context,
    cached: Mutex<Option<Credential>>,
}

impl ProfileCredentials {
    fn new(profile: &Profile, context: reqsign_core::Context) -> Self {
        let mut provider = DefaultCredentialProvider::builder().with_profile(profile.name());
        // The library tries the next source when a process fails, and would hide why it did.
        if profile.get("credential_process").is_some() {
            provider = provider.no_ecs().no_imds();
        }
        let (name, provider) = (profile.name().into(), provider.build());
        Self { name, provider, context, cached: Mutex::default() }
    }
}

#[tonic::async_trait]
impl CredentialProvider for ProfileCredentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let failure = |cause: String| object_store::Error::Generic {
            store: "S3",
            source: format!("the profile {:?} gives no credentials{cause}", self.name).into(),
        };
        let mut cached = self.cached.lock().await;
        if !cached.is_valid() {
            let fresh = self.provider.provide_credential(&self.context).await;
            *cached = fresh.map_err(|error| failure(format!(": {error}")))?;
        }
        let found = cached.clone().ok_or_else(|| failure(String::new()))?;
        Ok(Arc::new(AwsCredential {
            key_id: found.access_key_id,
            secret_key: found.secret_access_key,
            token: found.session_token,
        }))
    }
}

#[derive(Debug)]
struct Machine;

impl FileRead for Machine {
    /// These are small files, and the first are read where there may be no runtime.
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        Ok(std::fs::read(path)?)
    }
}

impl CommandExecute for Machine {
    async fn command_execute(
        &self,
        program: &str,
        arguments: &[&str],
    ) -> reqsign_core::Result<CommandOutput> {
        let mut command = std::process::Command::new(program);
        command.args(arguments);
        let output =
            crate::blocking::run(move || Ok(command.output()?)).await.map_err(unexpected)?;
        let status = output.status.code().unwrap_or(-1);
        Ok(CommandOutput { status, stdout: output.stdout, stderr: output.stderr })
    }
}

#[derive(Debug)]
struct Http {
    client: HttpClient,
    sts: Option<String>,
}

impl HttpSend for Http {
    async fn http_send(
        &self,
        mut request: http::Request<Bytes>,
    ) -> reqsign_core::Result<http::Response<Bytes>> {
        // The library assumes a role at Amazon's STS, whatever endpoint is set. The host is signed,
        // so it stays in the header.
        let host = request.uri().host().unwrap_or_default().to_owned();
        if let Some(sts) = self.sts.as_ref().filter(|_| host.starts_with("sts.")) {
            let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
            let moved = format!("{}/{query}", sts.trim_end_matches('/'));
            *request.uri_mut() = moved.parse().map_err(unexpected)?;
            request.headers_mut().entry("host").or_insert(host.parse().map_err(unexpected)?);
        }
        let response = self.client.execute(request.map(Into::into)).await.map_err(unexpected)?;
        let (head, body) = response.into_parts();
        Ok(http::Response::from_parts(head, body.collect().await.map_err(unexpected)?.to_bytes()))
    }
}

#[derive(Debug)]
struct Ring;

impl CryptoProvider for Ring {
    fn sha1(&self, input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        sized(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        sized(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        sized(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        sized(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }
}

fn sized<const BYTES: usize>(hash: impl AsRef<[u8]>) -> reqsign_core::Result<[u8; BYTES]> {
    hash.as_ref().try_into().map_err(unexpected)
}

fn unexpected(error: impl ToString) -> reqsign_core::Error {
    reqsign_core::Error::unexpected(error.to_string())
}
