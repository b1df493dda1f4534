//! One container: its life, its streams and its files.

use std::io::{Read, Write};
use std::path::PathBuf;
use std::pin::Pin;

use bollard::query_parameters as query;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use tokio::io::AsyncWrite;

use super::timeout::{self, answer, flowing};
use super::{ContainerSpec, Engine, EngineError, Input, has_status, if_found, pipe, when_settled};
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
    /// None if the name is taken.
    pub async fn try_create(&self, spec: &ContainerSpec) -> Result<Option<Container>> {
        if self.is_podman {
            self.create_volumes(spec).await?;
        }
        let spec = self.without_lost_limits(spec.clone());
        let options =
            query::CreateContainerOptions { name: spec.name.clone(), ..Default::default() };
        match answer(self.docker.create_container(Some(options), spec.body(self.is_podman))).await {
            Err(error) if has_status(&error, 409) => Ok(None),
            // Podman says so in words alone.
            Err(error) if error.to_string().contains("that name is already in use") => Ok(None),
            created => Ok(Some(self.container(created.doing("create a container")?.id))),
        }
    }

    /// Docker would drop them without a word, and Podman would not start the container.
    fn without_lost_limits(&self, mut spec: ContainerSpec) -> ContainerSpec {
        for controller in &self.missing_controllers {
            let was_asked = match *controller {
                "cpuset" => spec.cpus.take().is_some(),
                "memory" => spec.memory.take().is_some(),
                _ => spec.processes.take().is_some(),
            };
            if was_asked {
                let place = self.link.whereabouts();
                ui::warn(format_args!(
                    "the engine{place} has no {controller} controller, so workers run without that limit"
                ));
            }
        }
        spec
    }

    pub async fn create(&self, spec: &ContainerSpec) -> Result<Container> {
        let created = self.try_create(spec).await?;
        created.ok_or_else(|| Error::environment("cannot create a container: its name is taken"))
    }

    /// The container with this id, whether or not it is still there.
    pub fn container(&self, id: String) -> Container {
        Container { engine: self.clone(), id }
    }
}

impl Container {
    /// Attaches first, so that no output is lost.
    pub async fn start(&self, input: Input) -> Result<Streams> {
        self.start_attached(input != Input::None, true).await
    }

    /// For one whose output the engine keeps. A listener that had fallen silent would hold it up.
    pub async fn start_unheard(&self) -> Result<Streams> {
        self.start_attached(true, false).await
    }

    async fn start_attached(&self, speaks: bool, listens: bool) -> Result<Streams> {
        let options = query::AttachContainerOptions {
            stream: true,
            stdin: speaks,
            stdout: listens,
            stderr: listens,
            ..Default::default()
        };
        let attached = answer(self.engine.docker.attach_container(&self.id, Some(options))).await;
        let attached = attached.doing("attach to the container")?;
        self.start_detached().await?;
        let output = attached.output.map_ok(Output::from).map_err(Error::from).boxed();
        Ok(Streams { input: attached.input, output })
    }

    pub async fn start_detached(&self) -> Result<()> {
        let _turn = self.engine.turns.acquire().await;
        answer(self.engine.docker.start_container(&self.id, None))
            .await
            .doing("start the container")
    }

    /// The exit status of a container whose output has ended.
    pub async fn wait(&self) -> Result<i64> {
        match answer(self.engine.docker.wait_container(&self.id, None).try_next()).await {
            Err(EngineError::DockerContainerWaitError { code, .. }) => Ok(code),
            ended => ended
                .doing("wait for the container")?
                .map(|ended| ended.status_code)
                .ok_or_else(|| Error::environment("the engine gave no exit status")),
        }
    }

    pub async fn ran_out_of_memory(&self) -> Result<bool> {
        let state =
            when_settled(|| self.engine.docker.inspect_container(&self.id, None)).await?.state;
        Ok(state.and_then(|state| state.oom_killed) == Some(true))
    }

    /// SIGTERM, then SIGKILL after `grace` seconds.
    pub async fn stop(&self, grace: i32) -> Result<()> {
        let options = query::StopContainerOptions { t: Some(grace), signal: None };
        answer(self.engine.docker.stop_container(&self.id, Some(options)))
            .await
            .doing("stop the container")
    }

    /// Named volumes stay.
    pub async fn remove(&self) -> Result<()> {
        let options = query::RemoveContainerOptions { force: true, v: true, link: false };
        match answer(self.engine.docker.remove_container(&self.id, Some(options))).await {
            // It has gone, or is going.
            Err(error) if has_status(&error, 404) || has_status(&error, 409) => Ok(()),
            removed => removed.doing("remove the container"),
        }
    }

    pub async fn resize(&self, columns: u16, rows: u16) -> Result<()> {
        let options = query::ResizeContainerTTYOptions { w: columns.into(), h: rows.into() };
        answer(self.engine.docker.resize_container_tty(&self.id, options))
            .await
            .doing("resize the terminal")
    }

    /// Unpacks the tar that `write` makes into `directory`.
    pub async fn upload(
        &self,
        directory: &str,
        write: impl FnOnce(&mut dyn Write) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let options =
            query::UploadToContainerOptions { path: directory.to_owned(), ..Default::default() };
        let send = async |body| {
            let wait = timeout::for_upload();
            let body = bollard::body_stream(wait.following(body));
            Ok(wait
                .until(self.engine.docker.upload_to_container(&self.id, Some(options), body))
                .await??)
        };
        let _turn = self.engine.turns.acquire().await;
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

    /// Gives `read` a tar of `path`. None if there is no such path.
    pub async fn download<T: Send + 'static>(
        &self,
        path: &str,
        read: impl FnOnce(&mut dyn Read) -> Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let options = query::DownloadFromContainerOptions { path: path.to_owned() };
        let mut rest =
            flowing(self.engine.docker.download_from_container(&self.id, Some(options))).boxed();
        let Some(first) = if_found(rest.try_next().await)? else { return Ok(None) };
        let bytes = futures_util::stream::iter(first.map(Ok)).chain(rest);
        let read = pipe::receiving(bytes.map_err(|error| Error::from(error).into()), read);
        read.await.map(Some).doing(format_args!("fetch {path}"))
    }
}
