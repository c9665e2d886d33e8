//! Collects the samples of one scrape in any order, and encodes them by metric family.

use std::collections::BTreeMap;
use std::fmt;

use a2a_host_engine::Histogram;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

pub type Labels<'a> = &'a [(&'static str, &'a str)];

#[derive(Default, Debug)]
pub struct MetricsCollector(BTreeMap<&'static str, Family>);

#[derive(Debug)]
struct Family {
    help: &'static str,
    samples: Vec<(Vec<(&'static str, String)>, Sample)>,
}

#[derive(Debug)]
enum Sample {
    Counter(f64),
    Gauge(f64),
    Histogram { sum: f64, buckets: Vec<(f64, u64)> },
}

impl MetricsCollector {
    /// The encoder appends `_total` to `name`.
    pub fn add_counter(&mut self, name: &'static str, help: &'static str, labels: Labels<'_>, value: f64) {
        self.add_sample(name, help, labels, Sample::Counter(value));
    }

    pub fn add_gauge(&mut self, name: &'static str, help: &'static str, labels: Labels<'_>, value: f64) {
        self.add_sample(name, help, labels, Sample::Gauge(value));
    }

    pub fn add_histogram(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: Labels<'_>,
        value: &Histogram,
    ) {
        let bounds = Histogram::BOUNDS_MS.iter().map(|ms| *ms as f64 / 1e3).chain([f64::INFINITY]);
        let (sum, buckets) = (value.sum_micros as f64 / 1e6, bounds.zip(value.counts).collect());
        self.add_sample(name, help, labels, Sample::Histogram { sum, buckets });
    }

    fn add_sample(&mut self, name: &'static str, help: &'static str, labels: Labels<'_>, sample: Sample) {
        let labels = labels.iter().map(|(key, value)| (*key, value.to_string())).collect();
        self.0.entry(name).or_insert(Family { help, samples: Vec::new() }).samples.push((labels, sample));
    }

    pub fn into_text(self) -> Result<String, fmt::Error> {
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut text, &registry).map(|()| text)
    }
}

impl Collector for MetricsCollector {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, Family { help, samples }) in &self.0 {
            let kind = match samples.first() {
                Some((_, Sample::Counter(_))) => MetricType::Counter,
                Some((_, Sample::Histogram { .. })) => MetricType::Histogram,
                _ => MetricType::Gauge,
            };
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for (labels, sample) in samples {
                let mut series = family.encode_family(labels)?;
                match sample {
                    Sample::Counter(value) => series.encode_counter::<NoLabelSet, _, f64>(value, None),
                    Sample::Gauge(value) => series.encode_gauge(value),
                    Sample::Histogram { sum, buckets } => {
                        let count = buckets.iter().map(|(_, count)| count).sum();
                        series.encode_histogram::<NoLabelSet>(*sum, count, buckets, None)
                    }
                }?;
            }
        }
        Ok(())
    }
}
