use a2a_host_sdk::{ProviderStatus, Quota, Result, Turn, export};
use a2a_host_sdk_skill::words::{UNKNOWN, or_unknown, paragraphs, rounded, table};
use a2a_host_sdk_skill::{Findings, Reporter, Reporting, Request};
use serde::Deserialize;
use serde_json::{Value, json};

const WARNING_THRESHOLD_PERCENT: f64 = 10.0;

struct QuotaManagement;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Input {
    query_type: Option<QueryType>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum QueryType {
    Ranking,
    FreeSuggestion,
    Summary,
}

const KEYWORDS: [(QueryType, &[&str]); 2] = [
    (QueryType::Ranking, &["ranking", "most quota", "best"]),
    (QueryType::FreeSuggestion, &["free", "suggest"]),
];

impl Reporter for QuotaManagement {
    const PREVIEW: &'static str = include_str!("../preview.json");
    type Input = Input;

    fn report(turn: &Turn, request: Request<Input>, providers: &[ProviderStatus]) -> Result<Findings> {
        let mut listed: Vec<_> = providers.iter().collect();
        let (heading, summary) = match request
            .input
            .query_type
            .or(request.pick(&KEYWORDS))
            .unwrap_or(QueryType::Summary)
        {
            QueryType::Ranking => {
                // A provider with no known limit ranks below those with remaining quota, and above exhausted
                // ones.
                let get_rank =
                    |provider| get_provider_remaining_percent(provider).unwrap_or(f64::MIN_POSITIVE);
                listed.sort_by(|a, b| get_rank(b).total_cmp(&get_rank(a)));
                let summary = json!({ "queryType": "ranking", "providers": list_names(&listed) });
                ("**Providers by quota left**".into(), summary)
            }
            QueryType::FreeSuggestion => {
                let estimates = turn.estimates(1000, 1000)?;
                let free = || estimates.iter().filter(|estimate| estimate.cost_usd == Some(0.0));
                listed.retain(|provider| free().any(|estimate| estimate.backend == provider.name));
                let summary = json!({ "queryType": "free_suggestion", "freeCombos": listed.len(), "providers": list_names(&listed) });
                (
                    format!(
                        "**Free providers: {}.** These are the ones whose prices are set to 0.",
                        listed.len()
                    ),
                    summary,
                )
            }
            QueryType::Summary => {
                let is_low = |provider: &&ProviderStatus| {
                    get_provider_remaining_percent(provider)
                        .is_some_and(|remaining| remaining <= WARNING_THRESHOLD_PERCENT)
                };
                let low_providers: Vec<_> = providers.iter().filter(is_low).collect();
                let warning = if low_providers.is_empty() {
                    String::new()
                } else {
                    format!(" Running low: {}.", list_names(&low_providers).join(", "))
                };
                let summary = json!({ "queryType": "summary", "providerCount": providers.len(), "warnings": low_providers.len() });
                (format!("**Quota of {} providers.**{warning}", providers.len()), summary)
            }
        };
        let headers = ["Provider", "Limit", "Used", "Total", "Left", "Resets"];
        Ok(Findings {
            text: paragraphs([
                &*heading,
                &table(headers, listed.iter().flat_map(|provider| build_rows(provider))),
            ]),
            summary,
            details: json!({ "accounts": listed.iter().map(|provider| build_account(provider)).collect::<Value>() }),
        })
    }
}

fn list_names<'a>(providers: &[&'a ProviderStatus]) -> Vec<&'a str> {
    providers.iter().map(|provider| provider.name.as_str()).collect()
}

fn get_remaining_percent(quota: &Quota) -> f64 {
    rounded(quota.total.saturating_sub(quota.used) as f64 * 100.0 / quota.total.max(1) as f64, 2)
}

fn find_most_depleted_quota(provider: &ProviderStatus) -> Option<&Quota> {
    provider.quotas.iter().min_by(|a, b| get_remaining_percent(a).total_cmp(&get_remaining_percent(b)))
}

/// A provider in a cooldown counts as having no remaining quota.
fn get_provider_remaining_percent(provider: &ProviderStatus) -> Option<f64> {
    if provider.cooling_down {
        Some(0.0)
    } else {
        find_most_depleted_quota(provider).map(get_remaining_percent)
    }
}

fn build_rows(provider: &ProviderStatus) -> Vec<[String; 6]> {
    let name = match provider.cooling_down {
        true => format!("{} (cooling down for {} s)", provider.name, provider.retry_after_ms.div_ceil(1000)),
        false => provider.name.clone(),
    };
    if provider.quotas.is_empty() {
        return vec![[&name, "none reported", "", "", UNKNOWN, ""].map(String::from)];
    }
    let build_row = |quota: &Quota| {
        [
            name.clone(),
            format!("{}{}", quota.unit, if quota.configured { " (allowance)" } else { "" }),
            quota.used.to_string(),
            quota.total.to_string(),
            format!("{}%", get_remaining_percent(quota)),
            if quota.used == 0 { String::new() } else { or_unknown(quota.reset_at.as_ref()) },
        ]
    };
    provider.quotas.iter().map(build_row).collect()
}

fn build_account(provider: &ProviderStatus) -> Value {
    let quota = find_most_depleted_quota(provider);
    json!({
        "name": provider.name,
        "provider": provider.plugin,
        "quotaUsed": quota.map(|quota| quota.used),
        "quotaTotal": quota.map(|quota| quota.total),
        "percentRemaining": get_provider_remaining_percent(provider),
        "resetAt": quota.map(|quota| &quota.reset_at),
        "retryAfterMs": provider.retry_after_ms,
        "quotas": provider.quotas,
    })
}

export!(Reporting<QuotaManagement>);
