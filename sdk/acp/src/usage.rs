use a2a_host_sdk::json::Lenient;
use a2a_host_sdk::{Turn, Usage};
use serde_json::Value;

use crate::options::Habits;

/// Converts an agent's counts, some of which are cumulative, into per-turn usage.
#[derive(Default)]
pub struct UsageTracker {
    model: String,
    /// Model calls since the last result.
    call_count: usize,
    last_usage: Value,
    /// The session's latest reported cost in dollars. `recorded_cost` is the part that is already recorded,
    /// which is unknown for a loaded session.
    cost: Option<f64>,
    recorded_cost: Option<f64>,
}

impl UsageTracker {
    pub fn new(model: &str, is_new_session: bool) -> Self {
        Self { model: model.into(), recorded_cost: is_new_session.then_some(0.0), ..Self::default() }
    }

    pub fn handle_notification(&mut self, turn: &Turn, method: &str, params: &Value) {
        let update = &params["update"];
        if method == "_a2a/usage" {
            turn.record_usage(&parse_usage(params["model"].text(), &params["usage"], &Value::Null));
        } else if update["sessionUpdate"] == "usage_update" {
            self.call_count += 1;
            self.cost = update["cost"]["amount"].as_f64().filter(|_| update["cost"]["currency"] == "USD");
        }
    }

    pub fn record_result(&mut self, turn: &Turn, result: &Value, habits: Habits) {
        let call_count = std::mem::take(&mut self.call_count);
        let cost_usd = self.cost.zip(self.recorded_cost).map(|(current, previous)| current - previous);
        self.recorded_cost = self.cost.or(self.recorded_cost);
        let cost_usd = cost_usd.filter(|cost| *cost > 0.0);
        let has_counts = !result["usage"].is_null();
        if !has_counts && cost_usd.is_none() {
            return;
        }
        turn.record_usage(&Usage {
            cost_usd,
            ..parse_usage(&self.model, &result["usage"], &self.last_usage)
        });
        // The agent reports only the sum of the tokens, so the other calls are recorded with zero tokens.
        for _ in 1..call_count {
            turn.record_usage(&Usage { cost_usd: cost_usd.map(|_| 0.0), ..Usage::of(&self.model) });
        }
        if habits.has_running_usage && has_counts {
            self.last_usage = result["usage"].clone();
        }
    }
}

fn parse_usage(model: &str, counts: &Value, previous: &Value) -> Usage {
    let count = |name: &str| counts[name].count().saturating_sub(previous[name].count());
    let mut usage = Usage {
        input: count("inputTokens"),
        output: count("outputTokens"),
        cache_read: count("cachedReadTokens"),
        cache_write: count("cachedWriteTokens"),
        reasoning: count("thoughtTokens"),
        ..Usage::of(model)
    };
    // Agents differ in whether the input includes cached tokens and the output includes reasoning tokens.
    // The amount by which the counts exceed `totalTokens` identifies the overlap.
    let cached = usage.cache_read.saturating_add(usage.cache_write);
    let sum = [usage.input, usage.output, usage.reasoning].into_iter().fold(cached, u64::saturating_add);
    let mut overlap = sum.saturating_sub(count("totalTokens"));
    if usage.reasoning <= usage.output
        && [usage.reasoning, usage.reasoning.saturating_add(cached)].contains(&overlap)
    {
        usage.output -= usage.reasoning;
        overlap -= usage.reasoning;
    }
    if overlap > 0 {
        usage.input = usage.input.saturating_sub(cached);
    }
    usage
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn cached_tokens_are_counted_once() {
        let build_counts = |input, total| json!({ "inputTokens": input, "outputTokens": 15, "cachedReadTokens": 40, "totalTokens": total });
        let expected = Usage { input: 60, output: 15, cache_read: 40, ..Usage::of("m") };
        assert_eq!(parse_usage("m", &build_counts(100, 115), &Value::Null), expected);
        assert_eq!(parse_usage("m", &build_counts(60, 115), &Value::Null), expected);
        assert_eq!(parse_usage("m", &build_counts(100, 115), &build_counts(100, 115)), Usage::of("m"));
    }

    #[test]
    fn reasoning_tokens_are_counted_once() {
        let expected = Usage { input: 60, output: 15, cache_read: 40, reasoning: 50, ..Usage::of("m") };
        for (input, output, total) in
            [(60, 15, 165), (60, 65, 165), (100, 15, 165), (100, 65, 165), (100, 15, 0)]
        {
            let counts = json!({
                "inputTokens": input, "outputTokens": output, "totalTokens": total,
                "cachedReadTokens": 40, "thoughtTokens": 50,
            });
            assert_eq!(parse_usage("m", &counts, &Value::Null), expected, "{counts}");
        }
    }
}
