//! Creates, starts, stops and removes a container, and copies files to and from it.

use std::io::{Read, Write};
use std::path::PathBuf;
use std::pin::Pin;

use bollard::query_parameters as query;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use tokio::io::AsyncWrite;

use super::error::{EngineError, has_status, if_found, retry_while_stopped};
use super::timeout::{self, timed, timed_stream};
use super::{ContainerSpec, Engine, Input, SeccompFilter, pipe};
use crate::archive::Writer;
use crate::error::{Doing, Error, Result};
use crate::ui;

pub struct Container {
    pub engine: Engine,
    pub id: String,
}

pub enum Output {
    Standard(Bytes),
    Error(Bytes),
}

impl Output {
    pub fn into_bytes(self) -> Bytes {
        let (Self::Standard(bytes) | Self::Error(bytes)) = self;
        bytes
    }
}

impl From<bollard::container::LogOutput> for Output {
    fn from(output: bollard::container::LogOutput) -> Self {
        match output {
            bollard::container::LogOutput::StdErr { message } => Self::Error(message),
            output => Self::Standard(output.into_bytes()),
        }
    }
}

pub struct Streams {
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
    pub output: BoxStream<'static, Result<Output>>,
}

impl Engine {
    /// Creates a container. Returns `None` if another container has the name.
    pub async fn try_create(&self, spec: &ContainerSpec) -> Result<Option<Container>> {
        self.create_volumes(spec).await?;
        let spec = self.without_unsupported_limits(spec.clone());
        let options =
            query::CreateContainerOptions { name: spec.name.clone(), ..Default::default() };
        let create = async |seccomp: Option<&str>| {
            let body = spec.body(self.is_podman, &self.ceilings, seccomp);
            timed(self.docker.create_container(Some(options), body)).await
        };
        let filter = spec.seccomp.as_ref().filter(|_| self.has_seccomp).map(SeccompFilter::text);
        let created = match filter {
            // Podman accepts a seccomp filter only as the path of a file on its host. Podman reads the
            // file while it creates the container, so the file can be removed afterwards.
            Some(filter) if self.is_podman => {
                let write = r#"file=$(mktemp) && printf %s "$1" >"$file" && chmod 644 "$file" && printf %s "$file""#;
                let path = self.link.sh(write, &[&filter]).await?;
                let created = create(Some(&path)).await;
                self.link.sh(r#"rm -f -- "$1""#, &[&path]).await.map(drop).unwrap_or_else(ui::warn);
                created
            }
            filter => create(filter.as_deref()).await,
        };
        match created {
            Err(error) if has_status(&error, 409) => Ok(None),
            // Podman reports a name conflict in the message, without status 409.
            Err(error) if error.to_string().contains("that name is already in use") => Ok(None),
            created => Ok(Some(self.container(created.doing("create a container")?.id))),
        }
    }

    /// Removes the limits that the engine has no cgroup controller for, with a warning. Docker would
    /// ignore such limits silently, and Podman would refuse to start the container.
    fn without_unsupported_limits(&self, mut spec: ContainerSpec) -> ContainerSpec {
        for controller in &self.missing_controllers {
            let was_requested = match *controller {
                "cpuset" => spec.cpus.take().is_some(),
                "memory" => spec.memory.take().is_some(),
                _ => spec.processes.take().is_some(),
            };
            if was_requested {
                let location = self.link.location_suffix();
                ui::warn(format_args!(
                    "the engine{location} has no {controller} controller, so workers run without that limit"
                ));
            }
        }
        spec
    }

    pub async fn create(&self, spec: &ContainerSpec) -> Result<Container> {
        let created = self.try_create(spec).await?;
        created.ok_or_else(|| Error::environment("cannot create a container: its name is taken"))
    }

    /// Returns a handle for the id, without checking that the container exists.
    pub fn container(&self, id: String) -> Container {
        Container { engine: self.clone(), id }
    }
}

impl Container {
    /// Starts the container, attaching beforehand so that no output is lost.
    pub async fn start(&self, input: Input) -> Result<Streams> {
        self.start_attached(input != Input::None, true).await
    }

    /// Starts a container whose output the engine logs, and attaches to standard input only. A client
    /// that was attached to the output and stopped reading would block the container.
    pub async fn start_input_only(&self) -> Result<Streams> {
        self.start_attached(true, false).await
    }

    async fn start_attached(&self, attach_input: bool, attach_output: bool) -> Result<Streams> {
        let options = query::AttachContainerOptions {
            stream: true,
            stdin: attach_input,
            stdout: attach_output,
            stderr: attach_output,
            ..Default::default()
        };
        let attached = timed(self.engine.docker.attach_container(&self.id, Some(options))).await;
        let attached = attached.doing("attach to the container")?;
        self.start_detached().await?;
        let output = attached.output.map_ok(Output::from).map_err(Error::from).boxed();
        Ok(Streams { input: attached.input, output })
    }

    pub async fn start_detached(&self) -> Result<()> {
        let _permit = self.engine.heavy_requests.acquire().await;
        timed(self.engine.docker.start_container(&self.id, None)).await.doing("start the container")
    }

    /// Returns the exit status. Call this after the output has ended, since the request timeout
    /// applies.
    pub async fn wait(&self) -> Result<i64> {
        match timed(self.engine.docker.wait_container(&self.id, None).try_next()).await {
            Err(EngineError::DockerContainerWaitError { code, .. }) => Ok(code),
            ended => ended
                .doing("wait for the container")?
                .map(|ended| ended.status_code)
                .ok_or_else(|| Error::environment("the engine gave no exit status")),
        }
    }

    pub async fn ran_out_of_memory(&self) -> Result<bool> {
        let state = retry_while_stopped(|| self.engine.docker.inspect_container(&self.id, None))
            .await?
            .state;
        Ok(state.and_then(|state| state.oom_killed) == Some(true))
    }

    /// Sends SIGTERM, and then SIGKILL after `grace` seconds.
    pub async fn stop(&self, grace: i32) -> Result<()> {
        let options = query::StopContainerOptions { t: Some(grace), signal: None };
        timed(self.engine.docker.stop_container(&self.id, Some(options)))
            .await
            .doing("stop the container")
    }

    /// Removes the container, even a running one, and its anonymous volumes. Named volumes are kept.
    pub async fn remove(&self) -> Result<()> {
        let options = query::RemoveContainerOptions { force: true, v: true, link: false };
        match timed(self.engine.docker.remove_container(&self.id, Some(options))).await {
            // The container is already removed, or its removal is in progress.
            Err(error) if has_status(&error, 404) || has_status(&error, 409) => Ok(()),
            removed => removed.doing("remove the container"),
        }
    }

    pub async fn resize(&self, columns: u16, rows: u16) -> Result<()> {
        let options = query::ResizeContainerTTYOptions { w: columns.into(), h: rows.into() };
        timed(self.engine.docker.resize_container_tty(&self.id, options))
            .await
            .doing("resize the terminal")
    }

    /// Unpacks the tar archive that `write` produces into `directory`.
    pub async fn upload(
        &self,
        directory: &str,
        write: impl FnOnce(&mut dyn Write) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let options = query::UploadToContainerOptions {
            path: directory.to_owned(),
            // By default, Podman replaces the owners in the archive with the container's user.
            copy_uidgid: Some("false".to_owned()),
            ..Default::default()
        };
        let send = async |body| {
            let wait = timeout::for_upload();
            let body = bollard::body_stream(wait.track_progress(body));
            Ok(wait
                .until(self.engine.docker.upload_to_container(&self.id, Some(options), body))
                .await??)
        };
        let _permit = self.engine.heavy_requests.acquire().await;
        pipe::sending(write, send).await.doing(format_args!("send files to {directory}"))
    }

    /// Writes one file, at `path` under `directory`.
    pub async fn put(
        &self,
        directory: &str,
        path: impl Into<PathBuf>,
        mode: u32,
        content: impl Into<Vec<u8>>,
    ) -> Result<()> {
        let (path, content) = (path.into(), content.into());
        let write = move |output: &mut dyn Write| {
            let mut archive = Writer::new(output, 0);
            archive.file(path, mode, &content)?;
            archive.finish().map(drop)
        };
        self.upload(directory, write).await
    }

    /// Passes a tar archive of `path` to `read`. Returns `None` if the path does not exist.
    pub async fn download<T: Send + 'static>(
        &self,
        path: &str,
        read: impl FnOnce(&mut dyn Read) -> Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let options = query::DownloadFromContainerOptions { path: path.to_owned() };
        let mut rest =
            timed_stream(self.engine.docker.download_from_container(&self.id, Some(options)))
                .boxed();
        let Some(first) = if_found(rest.try_next().await)? else { return Ok(None) };
        let bytes = futures_util::stream::iter(first.map(Ok)).chain(rest);
        let read = pipe::receiving(bytes.map_err(|error| Error::from(error).into()), read);
        read.await.map(Some).doing(format_args!("fetch {path}"))
    }
}
