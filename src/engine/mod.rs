//! The client for Docker and Podman. No other module uses bollard.

mod ceilings;
mod container;
mod error;
mod exec;
mod images;
mod info;
mod inventory;
mod labels;
mod log;
mod pipe;
mod registry;
mod seccomp;
mod spec;
mod timeout;
mod volumes;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bollard::Docker;
pub use ceilings::Ceilings;
pub use container::{Container, Output, Streams};
use error::connect_error;
pub use info::{ContainerInfo, ContainerState};
pub use inventory::StoredObject;
pub use labels::{Label, Labels, labels};
pub use log::{LogChunk, LogLine};
pub use registry::login;
pub use seccomp::SeccompFilter;
pub use spec::{ContainerSpec, Device, Input, Mount};
use tokio::sync::Semaphore;

use crate::config::Arch;
use crate::error::Result;
use crate::link::{Link, ProxyVariable};
use crate::logging;

/// The timeout of each request that `Engine::connect` makes.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// Effectively disables bollard's timeout, because the `timeout` module sets botyard's own.
const NO_TIMEOUT: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Clone)]
pub struct Engine {
    docker: Docker,
    pub link: Link,
    /// The engine's host name, followed on Docker by the engine's id. This field and `data_root`
    /// together distinguish engines that run on the same kernel.
    pub name: String,
    /// Limits the CPU-heavy requests in flight, since dozens at once slow each other down.
    heavy_requests: Arc<Semaphore>,
    pub arch: Arch,
    pub kernel: String,
    pub version: String,
    /// The directory in which the engine stores images and volumes.
    pub data_root: PathBuf,
    /// The cgroup controllers that the engine lacks. Containers run without the corresponding limits.
    pub missing_controllers: Vec<&'static str>,
    /// The devices that the engine can pass by CDI name.
    pub cdi_devices: Vec<String>,
    pub ceilings: Ceilings,
    /// The variables that the Docker client would give each container on this engine.
    pub proxy: Vec<ProxyVariable>,
    has_containerd_store: bool,
    pub has_seccomp: bool,
    /// Whether SELinux confines the engine's containers.
    pub has_selinux: bool,
    pub is_podman: bool,
    pub is_rootless: bool,
}

impl Engine {
    pub async fn connect(link: &Link) -> Result<Self> {
        let address = link.engine_address()?;
        let handshake = async {
            let docker = Docker::connect_with_host(&address)?.with_timeout(CONNECT_TIMEOUT);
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
        let (handshake, limits) = tokio::join!(handshake, Ceilings::read(link));
        let (info, version, docker) =
            handshake.map_err(|error| connect_error(link, &address, &error))?;
        let has_option = |name: &str| {
            let mut options = info.security_options.iter().flatten();
            options.any(|it| it.split(',').next() == Some(&format!("name={name}")))
        };
        let [is_rootless, has_seccomp, has_selinux] =
            ["rootless", "seccomp", "selinux"].map(has_option);
        let controllers =
            [("cpuset", info.cpu_set), ("memory", info.memory_limit), ("pids", info.pids_limit)];
        let if_missing = |(name, is_available)| (is_available == Some(false)).then_some(name);
        let is_podman = version.components.iter().flatten().any(|it| it.name.starts_with("Podman"));
        tracing::debug!(
            host = %link.address,
            is_podman,
            version = info.server_version,
            "connected to the engine"
        );
        Ok(Self {
            link: link.clone(),
            // Podman reports a different id in each response.
            name: info.name.into_iter().chain(info.id.filter(|_| !is_podman)).collect(),
            docker: docker.with_timeout(NO_TIMEOUT),
            heavy_requests: Arc::new(Semaphore::new(2 * info.ncpu.unwrap_or(1).max(1) as usize)),
            arch: Arch::of_host(&info.architecture.unwrap_or_default())?,
            has_containerd_store: info
                .driver_status
                .iter()
                .flatten()
                .flatten()
                .any(|it| it.contains("containerd")),
            is_podman,
            is_rootless,
            has_seccomp,
            has_selinux,
            ceilings: Ceilings::parse(&limits?, is_rootless),
            proxy: link.proxy_variables(),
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

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;
    use crate::config::Address;

    #[tokio::test]
    async fn an_engine_that_hangs_after_connecting_times_out() {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("mute");
        let _listener = UnixListener::bind(&socket).unwrap();
        let hung = Docker::connect_with_host(&format!("unix://{}", socket.display())).unwrap();
        let real = Engine::connect(&Link::open(&Address::Local).await.unwrap()).await.unwrap();
        let engine = Engine { docker: hung.with_timeout(NO_TIMEOUT), ..real };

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
