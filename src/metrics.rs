//! What the process counts about its own work.

use std::sync::LazyLock;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    cache_hits: Counter::default(),
    cache_misses: Counter::default(),
    conflicts: Counter::default(),
    open_namespaces: Gauge::default(),
    commit_lag_seconds: Histogram::new(exponential_buckets(0.000_25, 4.0, 9)),
    commit_changes: Histogram::new(exponential_buckets(1.0, 4.0, 7)),
});

pub struct Metrics {
    /// Pages of bodies that were read from memory.
    pub cache_hits: Counter,
    /// Pages of bodies that were read from the database.
    pub cache_misses: Counter,
    /// Commits that another process got ahead of.
    pub conflicts: Counter,
    pub open_namespaces: Gauge,
    /// From the oldest change of a transaction being made to its being committed.
    pub commit_lag_seconds: Histogram,
    /// Changes in one transaction.
    pub commit_changes: Histogram,
}
