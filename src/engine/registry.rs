//! Images to and from a registry. The engine does the talking, with the Docker client's credentials.

use bollard::auth::DockerCredentials;
use bollard::query_parameters as query;
use docker_credential::{CredentialRetrievalError, DockerCredential};
use futures_util::TryStreamExt;

use super::Engine;
use super::timeout::{self, answer};
use crate::config::Reference;
use crate::error::{Doing, Error, Result};

impl Engine {
    /// `tag` is `REPOSITORY:TAG`.
    pub async fn tag(&self, image: &str, tag: &str) -> Result<()> {
        let (repo, tag) = tag.rsplit_once(':').map(|(a, b)| (a.to_owned(), b.to_owned())).unzip();
        answer(self.docker.tag_image(image, Some(query::TagImageOptions { repo, tag })))
            .await
            .doing("tag the image")
    }

    /// Gives its place there, and how many layers the registry lacked.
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
        let wait = timeout::for_work("the registry");
        let statuses = wait.following(progress).map_ok(|it| it.status.unwrap_or_default());
        let said: Result<Vec<String>, _> = wait.until(statuses.try_collect()).await?;
        self.remove_image(&remote).await?;
        let said = said
            .map_err(|it| explain(it.into(), repository))
            .doing(format_args!("push {remote}"))?;

        // The last line is `TAG: digest: DIGEST size: BYTES`.
        let digest = said.iter().find_map(|line| line.split_once(" digest: ")?.1.split(' ').next());
        let reference = format!("{repository}@{}", digest.unwrap_or_default()).parse();
        Ok((
            reference.map_err(Error::environment)?,
            said.iter().filter(|line| *line == "Pushed").count(),
        ))
    }

    pub async fn pull(&self, reference: &Reference) -> Result<()> {
        let options = query::CreateImageOptions {
            from_image: Some(reference.to_string()),
            ..Default::default()
        };
        let progress = self.docker.create_image(Some(options), None, Some(credentials(reference)?));
        let wait = timeout::for_work("the registry");
        let pulled = wait.until(wait.following(progress).try_for_each(async |_| Ok(()))).await?;
        pulled.map_err(|it| explain(it.into(), reference)).doing(format_args!("pull {reference}"))
    }
}

fn host(place: &str) -> &str {
    place.split('/').next().unwrap_or_default()
}

fn credentials(place: &str) -> Result<DockerCredentials> {
    use CredentialRetrievalError::{
        ConfigNotFound, ConfigReadError, HelperFailure, NoCredentialConfigured,
    };

    let host = host(place);
    let none = DockerCredentials { serveraddress: Some(host.to_owned()), ..Default::default() };
    // The Docker client keeps Docker Hub's login under its old address.
    let key = if host == "docker.io" { "https://index.docker.io/v1/" } else { host };
    match docker_credential::get_credential(key) {
        Ok(DockerCredential::IdentityToken(token)) => {
            Ok(DockerCredentials { identitytoken: Some(token), ..none })
        }
        Ok(DockerCredential::UsernamePassword(name, password)) => {
            Ok(DockerCredentials { username: Some(name), password: Some(password), ..none })
        }
        Err(ConfigNotFound | ConfigReadError | NoCredentialConfigured) => Ok(none),
        Err(HelperFailure { stdout, .. }) if stdout.contains("credentials not found") => Ok(none),
        Err(error) => Err(Error::environment(format!("cannot get the login for {host}: {error}"))),
    }
}

fn explain(error: Error, place: &str) -> Error {
    let (said, host) = (error.to_string().to_lowercase(), host(place));
    if ["unauthorized", "no basic auth", "denied"].iter().any(|word| said.contains(word)) {
        return Error::environment(format!("{host} has refused the login; {error}"))
            .hint(format!("run `docker login {host}`"));
    }
    error
}
