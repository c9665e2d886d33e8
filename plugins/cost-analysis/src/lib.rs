use std::collections::BTreeMap;

use a2a_host_sdk::{LogFilter, ProviderStatus, Range, Result, Spend, Total, Turn, export};
use a2a_host_sdk_skill::words::{UNKNOWN, or_unknown, paragraphs, rounded, table, usd};
use a2a_host_sdk_skill::{Findings, Reporter, Reporting, Request};
use serde::Deserialize;
use serde_json::{Value, json};

const MAX_LISTED_ENTRIES: usize = 10;
const BYTES_PER_TOKEN: usize = 4;
const DEFAULT_OUTPUT_TOKENS: u64 = 500;
const HIGH_FALLBACK_PERCENT: f64 = 10.0;

const KEYWORDS: [(Range, &[&str]); 4] = [
    (Range::Day, &["today", "24h"]),
    (Range::Week, &["week", "7d"]),
    (Range::Quarter, &["quarter", "90d"]),
    (Range::ThisYear, &["year", "ytd"]),
];

struct CostAnalysis;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Input {
    range: Option<Range>,
    caller: Option<String>,
    prompt: Option<String>,
    output_tokens: Option<u64>,
    calls: Option<LogFilter>,
}

impl Reporter for CostAnalysis {
    const PREVIEW: &'static str = include_str!("../preview.json");
    type Input = Input;

    fn report(turn: &Turn, request: Request<Input>, _: &[ProviderStatus]) -> Result<Findings> {
        let (text, keyword_range, input) = (request.message.text(), request.pick(&KEYWORDS), request.input);
        let inline_prompt =
            text.split_once(':').filter(|(prefix, _)| prefix.to_lowercase().contains("estimate"));
        let range = input.range.or(keyword_range.filter(|_| inline_prompt.is_none())).unwrap_or_default();
        let mut findings = build_spend_report(range, &turn.spend(range, input.caller)?);
        if let Some(prompt) = input.prompt.as_deref().or(inline_prompt.map(|(_, prompt)| prompt.trim())) {
            add_estimate(turn, prompt, input.output_tokens.unwrap_or(DEFAULT_OUTPUT_TOKENS), &mut findings)?;
        }
        if let Some(filter) = input.calls {
            findings.details["calls"] = json!(turn.calls(filter)?);
        }
        Ok(findings)
    }
}

#[derive(Default)]
struct SpendTotals {
    requests: u64,
    fallbacks: u64,
    tokens: u64,
    known_cost: f64,
    unpriced: u64,
}

impl SpendTotals {
    fn add(&mut self, total: &Total) {
        self.requests += total.requests;
        self.fallbacks += total.fallbacks;
        self.tokens += total.input_tokens + total.output_tokens;
        self.known_cost = rounded(self.known_cost + total.known_cost_usd, 9);
        self.unpriced += total.unpriced;
    }

    fn get_cost(&self) -> Option<f64> {
        (self.unpriced == 0).then_some(self.known_cost)
    }

    fn format_cost(&self) -> String {
        match self.unpriced {
            0 => usd(self.get_cost()),
            unpriced if self.known_cost == 0.0 => format!("{UNKNOWN} (unpriced calls: {unpriced})"),
            unpriced => format!("at least {} (unpriced calls: {unpriced})", usd(Some(self.known_cost))),
        }
    }
}

fn rank_by_cost(totals: &[Total], get_key: fn(&Total) -> &str) -> Vec<(&str, SpendTotals)> {
    let mut groups = BTreeMap::<_, SpendTotals>::new();
    for total in totals {
        groups
            .entry(Some(get_key(total)).filter(|id| !id.is_empty()).unwrap_or(UNKNOWN))
            .or_default()
            .add(total);
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by(|(_, a), (_, b)| b.known_cost.total_cmp(&a.known_cost).then(b.tokens.cmp(&a.tokens)));
    groups.truncate(MAX_LISTED_ENTRIES);
    groups
}

fn build_spend_report(range: Range, spend: &Spend) -> Findings {
    let mut overall = SpendTotals::default();
    spend.totals.iter().for_each(|total| overall.add(total));
    let (providers, models) = (
        rank_by_cost(&spend.totals, |total| &total.backend),
        rank_by_cost(&spend.totals, |total| &total.model),
    );
    let first_attempt_count = overall.requests.saturating_sub(overall.fallbacks).max(1);
    let fallback_percent = rounded(overall.fallbacks as f64 * 100.0 / first_attempt_count as f64, 1);

    let mut savings = Vec::new();
    for (kind, groups) in [("provider", &providers), ("model", &models)] {
        if let [(id, top), _, ..] = groups.as_slice()
            && top.known_cost > 0.0
        {
            let share = (top.known_cost * 100.0 / overall.known_cost).round();
            savings.push(format!(
                "The {kind} {id} is {share}% of the known cost. Try `auto/cheap` for simple requests."
            ));
        }
    }
    if fallback_percent > HIGH_FALLBACK_PERCENT {
        savings.push(format!(
            "The fallback rate is {fallback_percent}%. The health report shows which provider fails."
        ));
    }

    let caller_name = spend.caller.as_deref().unwrap_or("all callers");
    let budget = spend.budget.as_ref().map(|budget| {
        format!(
            "Budget: {} of {} used, until {}.",
            usd(Some(budget.used_usd)),
            usd(Some(budget.limit_usd)),
            budget.reset_at
        )
    });
    let rows = providers.iter().map(|(id, totals)| {
        [id.to_string(), totals.requests.to_string(), totals.tokens.to_string(), totals.format_cost()]
    });
    let text = paragraphs([
        &*format!("**Spend of {caller_name} since {}: {}.**", spend.since, overall.format_cost()),
        &format!(
            "Requests: {}. Tokens: {}. Fallbacks: {}.",
            overall.requests, overall.tokens, overall.fallbacks
        ),
        &budget.unwrap_or_default(),
        &table(["Provider", "Requests", "Tokens", "Cost"], rows),
        &savings.iter().map(|suggestion| format!("- {suggestion}")).collect::<Vec<_>>().join("\n"),
    ]);
    let to_json = |groups: &[(&str, SpendTotals)]| -> Value {
        let entry = |(id, totals): &(&str, SpendTotals)| json!({ "id": id, "requests": totals.requests, "cost": totals.get_cost(), "tokens": totals.tokens });
        groups.iter().map(entry).collect()
    };
    let summary = json!({
        "range": range,
        "totalCost": overall.get_cost(),
        "knownCost": overall.known_cost,
        "unpricedCalls": overall.unpriced,
        "totalRequests": overall.requests,
        "providerCosts": to_json(&providers),
        "modelCosts": to_json(&models),
        "savings": savings,
    });
    Findings { text, summary, details: json!(spend) }
}

fn add_estimate(turn: &Turn, prompt: &str, output_tokens: u64, findings: &mut Findings) -> Result<()> {
    let input_tokens = prompt.len().div_ceil(BYTES_PER_TOKEN) as u64;
    let mut estimates = turn.estimates(input_tokens, output_tokens)?;
    estimates.sort_by(|a, b| a.cost_usd.unwrap_or(f64::MAX).total_cmp(&b.cost_usd.unwrap_or(f64::MAX)));
    let rows = estimates.iter().map(|estimate| {
        [estimate.backend.clone(), or_unknown(estimate.model.as_ref()), usd(estimate.cost_usd)]
    });
    findings.text = paragraphs([
        &*format!("**Estimate** for about {input_tokens} tokens in and {output_tokens} out:"),
        &table(["Provider", "Model", "Cost"], rows),
        &findings.text,
    ]);
    findings.summary["estimate"] =
        json!({ "inputTokens": input_tokens, "outputTokens": output_tokens, "providers": estimates });
    Ok(())
}

export!(Reporting<CostAnalysis>);
