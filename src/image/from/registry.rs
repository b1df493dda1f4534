//! Reads a base image from a registry, with the Docker client's logins and certificates.

use std::io::{Seek, Write};
use std::net::IpAddr;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError, OciErrorCode};
use oci_client::manifest::OciManifest;
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use serde_json::json;

use super::config::{ImageConfig, LARGEST_DOCUMENT, choose_manifest, store_layer};
use crate::config::{Arch, ImageName};
use crate::error::{Error, Result, causes};
use crate::image::pinned::{BaseLayer, PinnedBase};
use crate::store::{Digest, LARGEST_INPUT, Store};
use crate::tasks::blocking;
use crate::{engine, ui};

const CERTIFICATES: &str = "/etc/docker/certs.d";
const TIMEOUT: Duration = Duration::from_secs(60);
const CONCURRENT_LAYERS: usize = 3;

pub struct RemoteImage {
    reference: Reference,
    login: RegistryAuth,
}

impl RemoteImage {
    pub fn new(name: &ImageName) -> Result<Self> {
        let reference: Reference = name.parse().map_err(Error::input)?;
        let login = engine::login(reference.registry())?;
        let login = login.map_or(RegistryAuth::Anonymous, |(name, password)| {
            RegistryAuth::Basic(name, password)
        });
        Ok(Self { reference, login })
    }

    pub async fn pull(&self, store: &Store, arch: Arch) -> Result<PinnedBase> {
        let client = self.connect().await?;
        let fetch = async |reference: &Reference| {
            client.pull_manifest(reference, &self.login).await.map_err(|it| self.explain(it))
        };
        let (manifest, digest) = match fetch(&self.reference).await? {
            (OciManifest::ImageIndex(index), _) => {
                let chosen = choose_manifest(
                    &Vec::from_iter(index.manifests.iter().map(|it| json!(it))),
                    arch,
                )?;
                fetch(&self.reference.clone_with_digest(chosen.to_string())).await?
            }
            image => image,
        };
        let OciManifest::Image(manifest) = manifest else {
            return Err(Error::input("the image's index lists another index"));
        };
        let parse = |digest: &str| digest.parse::<Digest>().map_err(Error::input);
        let mut json = Vec::new();
        self.download(&client, parse(&manifest.config.digest)?, LARGEST_DOCUMENT, &mut json)
            .await?;
        let config = ImageConfig::parse(&json, arch)?;
        let digests =
            manifest.layers.iter().map(|layer| parse(&layer.digest)).collect::<Result<_>>()?;
        let layers = self.layers(&client, store, digests).await?;
        Ok(PinnedBase { digest: Some(parse(&digest)?), ..config.with_layers(layers)? })
    }

    pub async fn pull_layers(&self, store: &Store, digests: Vec<Digest>) -> Result<()> {
        self.layers(&self.connect().await?, store, digests).await.map(drop)
    }

    async fn layers(
        &self,
        client: &Client,
        store: &Store,
        digests: Vec<Digest>,
    ) -> Result<Vec<BaseLayer>> {
        let _bar = ui::activity(format_args!("Pulling {}", self.reference));
        let layer = async |digest: Digest| {
            let download = async {
                let (mut file, store) = (store.scratch()?, store.clone());
                self.download(client, digest, LARGEST_INPUT, &mut file).await?;
                file.rewind()?;
                blocking(move || store_layer(&store, file)).await
            };
            let blob = store.derive(Digest::of_value(&("base layer", digest)), download).await?;
            Ok(BaseLayer { blob, in_registry: Some(digest) })
        };
        stream::iter(digests).map(layer).buffered(CONCURRENT_LAYERS).try_collect().await
    }

    /// The client verifies the blob's digest at the end of the stream.
    async fn download(
        &self,
        client: &Client,
        digest: Digest,
        limit: u64,
        output: &mut impl Write,
    ) -> Result<()> {
        tracing::debug!("downloading the blob {digest} of {}", self.reference);
        let name = digest.to_string();
        let mut chunks = client
            .pull_blob_stream(&self.reference, name.as_str())
            .await
            .map_err(|it| self.explain(it))?;
        let mut size = 0;
        while let Some(chunk) =
            chunks.try_next().await.map_err(|it| Error::environment(causes(&it)))?
        {
            size += chunk.len() as u64;
            if size > limit {
                return Err(Error::input(format!(
                    "the blob {digest} is larger than the limit of {limit} bytes"
                )));
            }
            output.write_all(&chunk)?;
        }
        Ok(())
    }

    /// As Docker does, falls back to plain HTTP only for a registry on this machine.
    async fn connect(&self) -> Result<Client> {
        let secure = self.client(ClientProtocol::Https).await;
        let host = self
            .reference
            .registry()
            .rsplit_once(':')
            .map_or(self.reference.registry(), |(host, _)| host);
        let is_local = host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
        match secure {
            Err(OciDistributionError::RequestError(error))
                if is_local && !causes(&error).contains("certificate") =>
            {
                self.client(ClientProtocol::Http).await
            }
            client => client,
        }
        .map_err(|error| self.explain(error))
    }

    async fn client(&self, protocol: ClientProtocol) -> Result<Client, OciDistributionError> {
        let pattern = format!("{CERTIFICATES}/{}/*.crt", self.reference.registry());
        let files = glob::glob(&pattern).into_iter().flatten().flatten().flat_map(std::fs::read);
        let client = Client::try_from(ClientConfig {
            protocol,
            extra_root_certificates: files
                .map(|data| Certificate { encoding: CertificateEncoding::Pem, data })
                .collect(),
            connect_timeout: Some(TIMEOUT),
            read_timeout: Some(TIMEOUT),
            ..ClientConfig::default()
        })?;
        client.auth(&self.reference, &self.login, oci_client::RegistryOperation::Pull).await?;
        Ok(client)
    }

    fn explain(&self, error: OciDistributionError) -> Error {
        use OciDistributionError::{
            AuthenticationFailure, ImageManifestNotFoundError, RegistryError, UnauthorizedError,
        };

        let (host, reference) = (self.reference.registry(), &self.reference);
        let code = match &error {
            RegistryError { envelope, .. } => envelope.errors.first().map(|error| &error.code),
            _ => None,
        };
        match (&error, code) {
            (AuthenticationFailure(_) | UnauthorizedError { .. }, _)
            | (_, Some(OciErrorCode::Unauthorized | OciErrorCode::Denied)) => {
                let problem = if self.login == RegistryAuth::Anonymous {
                    "needs a login"
                } else {
                    "has refused the login"
                };
                Error::environment(format!("{host} {problem} for {}", reference.repository()))
                    .hint(format!("check the image's name, and run `docker login {host}`"))
            }
            (ImageManifestNotFoundError(_), _)
            | (_, Some(OciErrorCode::ManifestUnknown | OciErrorCode::NameUnknown)) => {
                Error::input(format!("the registry has no {reference}"))
                    .hint("check the image's name and its tag")
            }
            _ => Error::environment(causes(&error)),
        }
    }
}
