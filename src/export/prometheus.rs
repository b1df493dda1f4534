//! The workers' status in Prometheus's text format.

use crate::config::Name;
use crate::fleet::{WorkerState, WorkerStatus};
use crate::host::COUNTERS;

type Samples = Vec<(Vec<(&'static str, String)>, u64)>;

struct Metric {
    name: &'static str,
    kind: &'static str,
    help: &'static str,
    samples: fn(&WorkerStatus) -> Samples,
}

const METRICS: [Metric; 9] = [
    Metric {
        name: "info",
        kind: "gauge",
        help: "The worker's profile, GPU and image.",
        samples: |it| {
            let labels = [("profile", &it.profile), ("gpu", &it.gpu), ("image", &it.image)];
            vec![(labels.map(|(key, value)| (key, value.clone().unwrap_or_default())).into(), 1)]
        },
    },
    Metric {
        name: "state",
        kind: "gauge",
        help: "1 for the state that the worker is in.",
        samples: |it| {
            let sample =
                |word: &str| (vec![("state", word.to_owned())], (word == it.state.word()).into());
            WorkerState::WORDS.map(sample).into()
        },
    },
    Metric {
        name: "differs",
        kind: "gauge",
        help: "1 if the worker differs from lab.toml.",
        samples: |it| {
            unlabelled(it.differences.as_ref().map(|aspects| (!aspects.is_empty()).into()))
        },
    },
    Metric {
        name: "free_disk_bytes",
        kind: "gauge",
        help: "Free space under the worker's builds.",
        samples: |it| unlabelled(it.free_disk),
    },
    Metric {
        name: "ccache_hits_total",
        kind: "counter",
        help: "Compilations that the worker's ccache had.",
        samples: |it| unlabelled(it.ccache.map(|used| used.hits)),
    },
    Metric {
        name: "ccache_misses_total",
        kind: "counter",
        help: "Compilations that the worker's ccache lacked.",
        samples: |it| unlabelled(it.ccache.map(|used| used.misses)),
    },
    Metric {
        name: "quarantines_total",
        kind: "counter",
        help: "Times that the worker has been quarantined since its container was created.",
        samples: |it| unlabelled(it.quarantines),
    },
    Metric {
        name: "stays_out",
        kind: "gauge",
        help: "1 if the worker stays quarantined until it is restarted.",
        samples: |it| {
            let stays_out = matches!(&it.state, WorkerState::Quarantined(why) if why.stays_out);
            unlabelled(Some(stays_out.into()))
        },
    },
    Metric {
        name: "gpu_errors_total",
        kind: "counter",
        help: "Hardware errors that the worker's GPU has counted, by kind.",
        samples: |it| {
            let sample =
                |name: &str| Some((vec![("kind", name.to_owned())], *it.errors.0.get(name)?));
            COUNTERS.iter().filter_map(|counter| sample(counter.name)).collect()
        },
    },
];

fn unlabelled(value: Option<u64>) -> Samples {
    value.map(|value| (Vec::new(), value)).into_iter().collect()
}

/// Renders the metrics. Every label's value is a validated name, a tag or a PCI address, so no value
/// needs escaping.
pub fn text(lab: &Name, workers: &[WorkerStatus]) -> String {
    let mut text = String::new();
    for Metric { name, kind, help, samples } in METRICS {
        let name = format!("botyard_worker_{name}");
        text += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        for worker in workers {
            for (labels, value) in samples(worker) {
                let extra_labels: String =
                    labels.iter().map(|(key, it)| format!(",{key}=\"{it}\"")).collect();
                text += &format!(
                    "{name}{{lab=\"{lab}\",worker=\"{}\"{extra_labels}}} {value}\n",
                    worker.name
                );
            }
        }
    }
    text
}
