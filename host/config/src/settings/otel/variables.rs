//! The standard `OTEL_*` environment variables, which override the `otel` block.

use super::{OtelSettings, OtlpProtocol};
use crate::checks::{YEAR_MS, check_url_without_credentials};
use crate::environment::EnvironmentVariables;
use crate::error::ConfigError;

const SAMPLERS: [&str; 3] = ["always_on", "always_off", "traceidratio"];

/// A variable that is set and not empty.
struct Variable<'a> {
    name: String,
    value: &'a str,
}

impl<'a> Variable<'a> {
    fn read(variables: &'a EnvironmentVariables, name: &str) -> Result<Option<Self>, ConfigError> {
        let value =
            variables.get(name).map_err(|reason| Self { name: name.into(), value: "" }.to_error(&reason))?;
        Ok(value
            .map(str::trim)
            .filter(|value| !value.is_empty())
            .map(|value| Self { name: name.into(), value }))
    }

    /// The exporter's trace-specific variable, or else its variable for all signals.
    fn read_exporter_option(
        variables: &'a EnvironmentVariables,
        option: &str,
    ) -> Result<Option<Self>, ConfigError> {
        let trace_specific = Self::read(variables, &format!("OTEL_EXPORTER_OTLP_TRACES_{option}"))?;
        Ok(trace_specific.or(Self::read(variables, &format!("OTEL_EXPORTER_OTLP_{option}"))?))
    }

    fn equals(&self, word: &str) -> bool {
        self.value.eq_ignore_ascii_case(word)
    }

    fn parse_choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, ConfigError> {
        choices.iter().find(|(word, _)| self.equals(word)).map(|(_, choice)| *choice).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
            self.to_error(&format!("this host supports only {}", words.join(", ")))
        })
    }

    fn to_error(&self, reason: &str) -> ConfigError {
        ConfigError { source_name: self.name.clone(), key: String::new(), reason: reason.into() }
    }
}

impl OtelSettings {
    /// The OpenTelemetry library reads the variables for headers, resource, sampling and batching itself.
    pub(crate) fn read_variables(&mut self, variables: &EnvironmentVariables) -> Result<(), ConfigError> {
        let read = |name| Variable::read(variables, name);
        let (exporter, endpoint) =
            (read("OTEL_TRACES_EXPORTER")?, Variable::read_exporter_option(variables, "ENDPOINT")?);
        let is_disabled = read("OTEL_SDK_DISABLED")?.is_some_and(|variable| variable.equals("true"));
        if is_disabled || exporter.as_ref().is_some_and(|exporter| exporter.equals("none")) {
            self.enabled = Some(false);
        } else if exporter.is_some() || endpoint.is_some() {
            self.enabled.get_or_insert(true);
        }
        if !self.is_enabled() {
            return Ok(());
        }
        exporter.map(|exporter| exporter.parse_choice(&[("otlp", ()), ("none", ())])).transpose()?;
        if let Some(variable) = endpoint {
            check_url_without_credentials("", variable.value)
                .map_err(|error| variable.to_error(&error.reason))?;
            self.exporter.is_exact = variable.name.contains("TRACES");
            self.exporter.endpoint = Some(variable.value.into());
        }
        if let Some(variable) = Variable::read_exporter_option(variables, "PROTOCOL")? {
            self.exporter.protocol = variable
                .parse_choice(&[("http/protobuf", OtlpProtocol::Http), ("grpc", OtlpProtocol::Grpc)])?;
        }
        if let Some(variable) = Variable::read_exporter_option(variables, "TIMEOUT")? {
            let timeout_ms = variable
                .value
                .parse::<u64>()
                .map_err(|_| variable.to_error("expected a whole number of milliseconds"))?;
            self.exporter.timeout_ms = if timeout_ms == 0 { YEAR_MS } else { timeout_ms.min(YEAR_MS) };
        }
        Variable::read_exporter_option(variables, "COMPRESSION")?
            .map(|variable| variable.parse_choice(&[("none", ())]))
            .transpose()?;
        if let Some(variable) = read("OTEL_SERVICE_NAME")? {
            self.service_name = Some(variable.value.into());
        }
        if let Some(variable) = read("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")? {
            self.capture_content = variable.parse_choice(&[
                ("true", true),
                ("false", false),
                ("span_only", true),
                ("span_and_event", true),
                ("event_only", false),
                ("no_content", false),
            ])?;
        }
        check_sampler(variables)
    }
}

/// With an invalid value, the library would silently sample every trace.
fn check_sampler(variables: &EnvironmentVariables) -> Result<(), ConfigError> {
    let Some(sampler) = Variable::read(variables, "OTEL_TRACES_SAMPLER")? else { return Ok(()) };
    let root = sampler.value.trim_prefix("parentbased_");
    if !SAMPLERS.contains(&root) {
        return Err(sampler
            .to_error(&format!("expected one of {}, with or without parentbased_", SAMPLERS.join(", "))));
    }
    let is_valid_ratio =
        |ratio: &Variable<'_>| ratio.value.parse().is_ok_and(|ratio: f64| (0.0..=1.0).contains(&ratio));
    match Variable::read(variables, "OTEL_TRACES_SAMPLER_ARG")? {
        Some(ratio) if root == "traceidratio" && !is_valid_ratio(&ratio) => {
            Err(ratio.to_error("expected a number from 0 to 1"))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::settings::otel::GRPC_PATH;

    const ENDPOINT: (&str, &str) = ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://collector:1/base/");

    fn read(block: Value, variables: &[(&str, &str)]) -> Result<OtelSettings, String> {
        let mut settings: OtelSettings = serde_json::from_value(block).unwrap();
        settings.read_variables(&variables.iter().copied().collect()).map_err(|error| error.to_string())?;
        Ok(settings)
    }

    #[test]
    fn endpoint_variable_enables_traces_unless_disabled() {
        let is_enabled = |block, variables: &[_]| read(block, variables).unwrap().is_enabled();
        assert!(is_enabled(json!({}), &[ENDPOINT]) && is_enabled(json!({"enabled": true}), &[]));
        assert!(!is_enabled(json!({"exporter": {"endpoint": "http://collector"}}), &[]));
        assert!(!is_enabled(
            json!({"enabled": false}),
            &[ENDPOINT, ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")]
        ));
        assert!(!is_enabled(json!({"enabled": true}), &[("OTEL_SDK_DISABLED", "TRUE")]));
        assert!(!is_enabled(json!({}), &[ENDPOINT, ("OTEL_TRACES_EXPORTER", "none")]));
    }

    #[test]
    fn only_the_traces_endpoint_gets_no_path_suffix() {
        let url = |endpoint: Option<&str>, variables: &[_]| {
            read(json!({"enabled": true, "exporter": {"endpoint": endpoint}}), variables)
                .unwrap()
                .exporter
                .get_traces_url()
        };
        assert_eq!(url(None, &[]), "http://localhost:4318/v1/traces");
        assert_eq!(url(Some("https://a/v1/traces?b=c"), &[]), "https://a/v1/traces?b=c");
        assert_eq!(url(Some("https://a"), &[ENDPOINT]), "http://collector:1/base/v1/traces");
        assert_eq!(
            url(None, &[ENDPOINT, ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://a/b")]),
            "http://a/b"
        );
        assert_eq!(
            url(None, &[("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")]),
            format!("http://localhost:4317{GRPC_PATH}")
        );
    }

    #[test]
    fn unsupported_value_is_rejected_with_the_variable_name() {
        for invalid in [
            ("OTEL_TRACES_EXPORTER", "zipkin"),
            ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "collector:4317"),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "5s"),
            ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
            ("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "yes"),
            ("OTEL_TRACES_SAMPLER", "ratio"),
            ("OTEL_TRACES_SAMPLER_ARG", "10%"),
        ] {
            let error =
                read(json!({}), &[ENDPOINT, ("OTEL_TRACES_SAMPLER", "traceidratio"), invalid]).unwrap_err();
            assert!(error.starts_with(&format!("{}: ", invalid.0)), "{error}");
        }
    }
}
