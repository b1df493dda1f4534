//! Pushes and pulls images. The engine talks to the registry, using the Docker client's credentials.

use bollard::auth::DockerCredentials;
use bollard::query_parameters as query;
use docker_credential::{CredentialRetrievalError, DockerCredential};
use futures_util::TryStreamExt;

use super::Engine;
use super::timeout::{self, timed};
use crate::config::Reference;
use crate::error::{Doing, Error, Result};

impl Engine {
    /// Adds a tag of the form `REPOSITORY:TAG` to an image.
    pub async fn tag(&self, image: &str, tag: &str) -> Result<()> {
        let (repo, tag) = tag.rsplit_once(':').map(|(a, b)| (a.to_owned(), b.to_owned())).unzip();
        timed(self.docker.tag_image(image, Some(query::TagImageOptions { repo, tag })))
            .await
            .doing("tag the image")
    }

    /// Pushes an image. Returns its reference in the registry, and the number of layers uploaded.
    pub async fn push(
        &self,
        image: &str,
        repository: &str,
        tag: &str,
    ) -> Result<(Reference, usize)> {
        let (login, remote) = (credentials(repository)?, format!("{repository}:{tag}"));
        self.tag(image, &remote).await?;
        let options = query::PushImageOptions { tag: Some(tag.to_owned()), ..Default::default() };
        let progress = self.docker.push_image(repository, Some(options), Some(login));
        let wait = timeout::for_long_operation("the registry");
        let statuses = wait.track_progress(progress).map_ok(|it| it.status.unwrap_or_default());
        let lines: Result<Vec<String>, _> = wait.until(statuses.try_collect()).await?;
        self.remove_image(&remote).await?;
        let lines = lines
            .map_err(|it| with_login_hint(it.into(), repository))
            .doing(format_args!("push {remote}"))?;

        // The last line is `TAG: digest: DIGEST size: BYTES`.
        let digest =
            lines.iter().find_map(|line| line.split_once(" digest: ")?.1.split(' ').next());
        let reference = format!("{repository}@{}", digest.unwrap_or_default()).parse();
        Ok((
            reference.map_err(Error::environment)?,
            lines.iter().filter(|line| *line == "Pushed").count(),
        ))
    }

    pub async fn pull(&self, reference: &Reference) -> Result<()> {
        let options = query::CreateImageOptions {
            from_image: Some(reference.to_string()),
            ..Default::default()
        };
        let progress = self.docker.create_image(Some(options), None, Some(credentials(reference)?));
        let wait = timeout::for_long_operation("the registry");
        let pulled =
            wait.until(wait.track_progress(progress).try_for_each(async |_| Ok(()))).await?;
        pulled
            .map_err(|it| with_login_hint(it.into(), reference))
            .doing(format_args!("pull {reference}"))
    }
}

fn host(reference: &str) -> &str {
    reference.split('/').next().unwrap_or_default()
}

/// Returns the user name and the password that the Docker client has for a registry.
pub fn login(registry: &str) -> Result<Option<(String, String)>> {
    let DockerCredentials { username, password, identitytoken, .. } = credentials(registry)?;
    // Credential helpers give an identity token this user name.
    Ok(username.zip(password).or(identitytoken.map(|token| ("<token>".to_owned(), token))))
}

fn credentials(reference: &str) -> Result<DockerCredentials> {
    use CredentialRetrievalError::{
        ConfigNotFound, ConfigReadError, HelperFailure, NoCredentialConfigured,
    };

    let host = host(reference);
    let anonymous =
        DockerCredentials { serveraddress: Some(host.to_owned()), ..Default::default() };
    // The Docker client stores Docker Hub's credentials under this legacy address.
    let key = if host == "docker.io" { "https://index.docker.io/v1/" } else { host };
    match docker_credential::get_credential(key) {
        Ok(DockerCredential::IdentityToken(token)) => {
            Ok(DockerCredentials { identitytoken: Some(token), ..anonymous })
        }
        Ok(DockerCredential::UsernamePassword(name, password)) => {
            Ok(DockerCredentials { username: Some(name), password: Some(password), ..anonymous })
        }
        Err(ConfigNotFound | ConfigReadError | NoCredentialConfigured) => {
            tracing::debug!("the Docker client has no credentials for {host}");
            Ok(anonymous)
        }
        Err(HelperFailure { stdout, .. }) if stdout.contains("credentials not found") => {
            tracing::debug!("the credential helper has no credentials for {host}");
            Ok(anonymous)
        }
        Err(error) => Err(Error::environment(format!("cannot get the login for {host}: {error}"))),
    }
}

fn with_login_hint(error: Error, reference: &str) -> Error {
    let (message, host) = (error.to_string().to_lowercase(), host(reference));
    if ["unauthorized", "no basic auth", "denied"].iter().any(|word| message.contains(word)) {
        return Error::environment(format!("{host} has refused the login; {error}"))
            .hint(format!("run `docker login {host}`"));
    }
    error
}
