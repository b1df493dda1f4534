//! The container engine, in botyard's own terms. No other module names bollard.

mod container;
mod exec;
mod images;
mod info;
mod inventory;
mod labels;
mod log;
mod pipe;
mod registry;
mod spec;
mod timeout;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bollard::Docker;
use bollard::errors::Error as EngineError;
pub use container::{Container, Output, Streams};
pub use info::{ContainerInfo, ContainerState};
pub use inventory::Item;
pub use labels::{Label, Labels, labels};
pub use log::{LogLine, Piece};
pub use spec::{ContainerSpec, Device, Input, Mount};
use tokio::sync::Semaphore;

use crate::config::Arch;
use crate::error::{Error, Result, causes};
use crate::link::Link;
use crate::logging;
use timeout::answer;

/// How long a working engine may take to say hello.
const GREETING: Duration = Duration::from_secs(20);
/// botyard times its own waits, so the client's timeout is out of the way.
const NO_TIMEOUT: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Clone)]
pub struct Engine {
    docker: Docker,
    pub link: Link,
    /// With `data_root`, it tells the engine from any other on the same kernel.
    pub name: String,
    /// For the requests that keep the engine's cores busy. Dozens at once get in each other's way.
    turns: Arc<Semaphore>,
    pub arch: Arch,
    pub kernel: String,
    pub version: String,
    /// Where it keeps images and volumes.
    pub data_root: PathBuf,
    /// The cgroup controllers that it lacks. It drops the limits that need them.
    pub missing_controllers: Vec<&'static str>,
    /// The devices that the engine can pass by CDI name.
    pub cdi_devices: Vec<String>,
    has_containerd_store: bool,
    pub is_podman: bool,
    pub is_rootless: bool,
}

impl Engine {
    pub async fn connect(link: &Link) -> Result<Self> {
        let address = link.engine_address()?;
        let greet = async {
            let docker = Docker::connect_with_host(&address)?.with_timeout(GREETING);
            let host = link.address.clone();
            let docker = docker.with_request_modifier(move |request| {
                let (method, path) = (request.method(), request.uri().path());
                match method.is_safe() {
                    true => tracing::debug!(target: logging::POLLING, %host, "engine call {method} {path}"),
                    false => tracing::debug!(%host, "engine call {method} {path}"),
                }
                request
            });
            let docker = docker.negotiate_version().await?;
            Ok((docker.info().await?, docker.version().await?, docker))
        };
        let (info, version, docker) =
            greet.await.map_err(|error| silence(link, &address, &error))?;
        let controllers =
            [("cpuset", info.cpu_set), ("memory", info.memory_limit), ("pids", info.pids_limit)];
        let if_missing = |(name, is_there)| (is_there == Some(false)).then_some(name);
        let is_podman = version.components.iter().flatten().any(|it| it.name.starts_with("Podman"));
        Ok(Self {
            link: link.clone(),
            // Podman makes up another id for each answer.
            name: info.name.into_iter().chain(info.id.filter(|_| !is_podman)).collect(),
            docker: docker.with_timeout(NO_TIMEOUT),
            turns: Arc::new(Semaphore::new(2 * info.ncpu.unwrap_or(1).max(1) as usize)),
            arch: Arch::of_host(&info.architecture.unwrap_or_default())?,
            has_containerd_store: info
                .driver_status
                .iter()
                .flatten()
                .flatten()
                .any(|it| it.contains("containerd")),
            is_podman,
            is_rootless: info.security_options.iter().flatten().any(|it| it == "name=rootless"),
            kernel: info.kernel_version.unwrap_or_default(),
            version: info.server_version.unwrap_or_default(),
            data_root: info.docker_root_dir.unwrap_or_default().into(),
            missing_controllers: controllers.into_iter().filter_map(if_missing).collect(),
            cdi_devices: info
                .discovered_devices
                .into_iter()
                .flatten()
                .flat_map(|it| it.id)
                .collect(),
        })
    }
}

fn silence(link: &Link, address: &str, error: &EngineError) -> Error {
    let cause = causes(error);
    let hint = if link.is_remote() {
        "start it there; that host's sshd must also allow forwarding"
    } else if cause.contains("ermission denied") {
        "join the group that owns the socket (usually `docker`), and log in again"
    } else {
        "start Docker, or point DOCKER_HOST at its socket"
    };
    let place = if link.is_remote() { &link.address.to_string() } else { address };
    Error::environment(format!("no container engine answers at {place}: {cause}")).hint(hint)
}

impl From<EngineError> for Error {
    fn from(error: EngineError) -> Self {
        let message = match error {
            EngineError::DockerResponseServerError { message, .. } => message,
            EngineError::DockerStreamError { error } => error,
            EngineError::RequestTimeoutError => return timeout::no_answer(),
            error => causes(&error),
        };
        full_disk(&message)
            .unwrap_or_else(|| Self::environment(format!("the engine says: {message}")))
    }
}

/// On the engine's side, a full disk arrives as text.
fn full_disk(message: &str) -> Option<Error> {
    message.to_lowercase().contains("no space left on device").then(|| {
        Error::environment(format!("the engine's disk is full: {message}"))
            .hint("free some space under the engine's data root")
    })
}

fn has_status(error: &EngineError, status: u16) -> bool {
    matches!(error, EngineError::DockerResponseServerError { status_code, .. } if *status_code == status)
}

/// Turns "not found" into None.
fn if_found<T>(answer: Result<T, EngineError>) -> Result<Option<T>> {
    match answer {
        Err(error) if has_status(&error, 404) => Ok(None),
        answer => Ok(Some(answer?)),
    }
}

/// For a moment after its end, Podman gives a container a state that Docker's API does not have.
async fn when_settled<T, F: Future<Output = Result<T, EngineError>>>(
    ask: impl Fn() -> F,
) -> Result<T, EngineError> {
    for _ in 0..100 {
        match answer(ask()).await {
            Err(error) if causes(&error).contains("unknown variant `stopped`") => {}
            answer => return answer,
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    answer(ask()).await
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;
    use crate::config::Address;

    #[tokio::test]
    async fn an_engine_that_hangs_after_its_greeting_is_given_up_on() {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("mute");
        let _listener = UnixListener::bind(&socket).unwrap();
        let mute = Docker::connect_with_host(&format!("unix://{}", socket.display())).unwrap();
        let real = Engine::connect(&Link::open(&Address::Local).await.unwrap()).await.unwrap();
        let engine = Engine { docker: mute.with_timeout(NO_TIMEOUT), ..real };

        tokio::time::pause();
        let began = tokio::time::Instant::now();
        let container = engine.container("any".to_owned());
        let errors = [
            engine.find("any").await.err(),
            engine.find_labelled(&Labels::new()).await.err(),
            engine.image("any").await.err(),
            engine.volumes().await.err(),
            engine.create(&ContainerSpec::default()).await.err(),
            container.start(Input::Pipe).await.err(),
            container.stop(1).await.err(),
            container.wait().await.err(),
            container.exec(&[], |_| {}).await.err(),
            container.download("/", |_| Ok(())).await.err(),
            container.remove().await.err(),
        ];
        assert!(began.elapsed() < NO_TIMEOUT);
        for error in errors.map(|it| it.unwrap().to_string()) {
            assert!(error.contains("has not answered in 5m00s"), "{error}");
        }
    }
}
