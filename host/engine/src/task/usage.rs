//! A task's token counts and cost.

use a2a_host_domain::executor::Usage;
use a2a_host_domain::{Event, Timestamp};
use serde_json::{Value, json};

use super::TaskData;

/// Past `limits.outputMb`, these bound the memory that a task's usage records take.
const MAX_CALLS_PAST_LIMIT: usize = 1024;
const MAX_MODEL_BYTES_PAST_LIMIT: usize = 256;

/// Adds `call` to `calls`. Past the output limit it may be merged into the last one, so the sums stay exact.
pub(crate) fn append_call(calls: &mut Vec<Usage>, mut call: Usage, is_within_limit: bool) {
    if is_within_limit {
        return calls.push(call);
    }
    call.model = call.model[..call.model.floor_char_boundary(MAX_MODEL_BYTES_PAST_LIMIT)].into();
    if calls.len() >= MAX_CALLS_PAST_LIMIT
        && let Some(last) = calls.pop()
    {
        call.input = call.input.saturating_add(last.input);
        call.output = call.output.saturating_add(last.output);
        call.cache_read = call.cache_read.saturating_add(last.cache_read);
        call.cache_write = call.cache_write.saturating_add(last.cache_write);
        call.reasoning = call.reasoning.saturating_add(last.reasoning);
        call.cost_usd = call.cost_usd.zip(last.cost_usd).map(|(cost, last_cost)| cost + last_cost);
    }
    calls.push(call);
}

/// How much of its budget a task's turns have spent.
#[derive(Default)]
pub(crate) struct TaskCost {
    pub usd: f64,
    is_partly_unknown: bool,
}

impl TaskCost {
    /// For a task that started on an earlier host, and may therefore have exhausted its budget.
    pub const UNKNOWN: Self = Self { usd: f64::INFINITY, is_partly_unknown: true };

    /// A turn whose `cost` is unknown is charged `reserved_usd`.
    pub fn add_turn(&mut self, cost: Option<f64>, reserved_usd: Option<f64>) {
        self.usd += cost.or(reserved_usd).unwrap_or(0.0);
        self.is_partly_unknown |= cost.is_none();
    }
}

impl TaskData {
    /// The `x-usage` of the task if it ends at `end_time`. The cost is null unless that of every call is known.
    pub fn summarize_usage(&self, end_time: Timestamp) -> Option<Value> {
        let calls = Some(&self.output.calls).filter(|calls| !calls.is_empty())?;
        let start_time = self.log.events().first().and_then(Event::as_status)?.status.time;
        let mut summary = sum_usage(calls);
        summary["llmCalls"] = calls.len().into();
        summary["durationMs"] = (end_time.0 - start_time.0).into();
        if self.output.cost.is_partly_unknown {
            summary["cost"] = Value::Null;
        }
        if self.output.lists_calls {
            summary["calls"] = calls.chunks(1).map(sum_usage).collect();
        }
        Some(summary)
    }
}

pub(crate) fn sum_usage(calls: &[Usage]) -> Value {
    let sum = |count: fn(&Usage) -> u64| calls.iter().map(count).fold(0, u64::saturating_add);
    json!({
        "inputTokens": sum(|call| call.input),
        "outputTokens": sum(|call| call.output),
        "cacheReadTokens": sum(|call| call.cache_read),
        "cacheWriteTokens": sum(|call| call.cache_write),
        "reasoningTokens": sum(|call| call.reasoning),
        "model": calls.last().map(|last| &last.model),
        "cost": calls.iter().map(|call| call.cost_usd).sum::<Option<f64>>(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_past_the_output_limit_are_summed_in_bounded_memory() {
        let mut calls = Vec::new();
        for _ in 0..5000 {
            let call = Usage { model: "m".repeat(1000), input: 3, cost_usd: Some(0.5), ..Usage::default() };
            append_call(&mut calls, call, false);
        }
        assert_eq!((calls.len(), calls[0].model.len()), (MAX_CALLS_PAST_LIMIT, MAX_MODEL_BYTES_PAST_LIMIT));
        assert_eq!(
            (&sum_usage(&calls)["inputTokens"], &sum_usage(&calls)["cost"]),
            (&json!(15_000), &json!(2500.0))
        );
    }
}
