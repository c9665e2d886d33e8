use a2a_host_sdk::{ProviderStatus, Result, Turn, export};
use a2a_host_sdk_skill::words::{or_unknown, paragraphs, table};
use a2a_host_sdk_skill::{Findings, Reporter, Reporting, Request, is_degraded};
use serde::Deserialize;
use serde_json::{Value, json};

struct ProviderDiscovery;

#[derive(Deserialize)]
struct Input {
    capability: Option<String>,
}

const KEYWORDS: [(&str, &[&str]); 9] = [
    ("vision", &["vision"]),
    ("images", &["image"]),
    ("video", &["video"]),
    ("audio", &["audio", "transcription", "speech"]),
    ("embeddings", &["embed"]),
    ("rerank", &["rerank"]),
    ("search", &["search", "web"]),
    ("local", &["local", "self-hosted"]),
    ("coding", &["coding", "code"]),
];

/// Ordered from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Health {
    Healthy,
    Unknown,
    Recovering,
    Down,
}

impl Health {
    fn from_status(provider: &ProviderStatus) -> Self {
        match provider {
            _ if provider.retry_after_ms > 0 => Self::Down,
            _ if is_degraded(provider) || provider.consecutive_failures > 0 => Self::Recovering,
            ProviderStatus { last_success: None, .. } => Self::Unknown,
            _ => Self::Healthy,
        }
    }

    fn as_str(self) -> &'static str {
        ["healthy", "unknown", "recovering", "down"][self as usize]
    }
}

impl Reporter for ProviderDiscovery {
    const PREVIEW: &'static str = include_str!("../preview.json");
    type Input = Input;

    fn report(_: &Turn, request: Request<Input>, providers: &[ProviderStatus]) -> Result<Findings> {
        let capability = request.input.capability.as_deref().or(request.pick(&KEYWORDS)).unwrap_or("chat");
        let has_capability = |provider: &&ProviderStatus| {
            provider.capabilities.iter().any(|offered| offered.eq_ignore_ascii_case(capability))
        };
        let mut matches: Vec<_> = providers
            .iter()
            .filter(has_capability)
            .map(|provider| (Health::from_status(provider), provider))
            .collect();
        matches.sort_by_key(|(health, _)| *health);
        let recommended =
            matches.first().filter(|(health, _)| *health != Health::Down).map(|(_, best)| &best.name);
        let advice = match recommended {
            Some(name) => format!("Recommended: {name}."),
            None if matches.is_empty() => {
                "A backend gets a capability from its `provider.capabilities`.".into()
            }
            None => "All of them are down.".into(),
        };
        let rows = matches.iter().map(|(health, provider)| {
            let (model, capabilities) =
                (or_unknown(provider.model.as_ref()), provider.capabilities.join(", "));
            [provider.name.clone(), model, health.as_str().into(), capabilities]
        });
        let text = paragraphs([
            &*format!("**Providers for {capability}: {}.** {advice}", matches.len()),
            &table(["Provider", "Model", "Health", "Capabilities"], rows),
        ]);
        let candidates = matches.iter().map(|(health, provider)| {
            json!({
                "id": provider.name,
                "name": provider.name,
                "model": provider.model,
                "capabilities": provider.capabilities,
                "configured": true,
                "active": *health != Health::Down,
                "health": health.as_str(),
                "modelCount": provider.model.iter().count(),
            })
        });
        let summary = json!({
            "capability": capability,
            "totalCandidates": matches.len(),
            "configuredCandidates": matches.len(),
            "recommendedProvider": recommended,
            "candidates": candidates.collect::<Value>(),
        });
        Ok(Findings { text, summary, details: json!({}) })
    }
}

export!(Reporting<ProviderDiscovery>);
