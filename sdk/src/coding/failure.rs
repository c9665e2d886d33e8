use crate::Error;
use crate::http::ProviderError;

/// Creates the error of a failed turn, classified by the model's HTTP `status` and by `cause`. The message
/// includes the status.
pub fn failure(program: &str, status: Option<u64>, cause: &str) -> Error {
    let status = status.and_then(|status| u16::try_from(status).ok());
    let unmentioned_status = status.filter(|status| !cause.contains(&status.to_string()));
    let suffix = unmentioned_status.map(|status| format!(" (HTTP {status})")).unwrap_or_default();
    // A program reports some failures with no status, such as a prompt that exceeds the context window.
    let kind = ProviderError::from_body(status.unwrap_or(500), cause.as_bytes()).get_kind();
    Error::new(kind, format!("{program} failed: {cause}{suffix}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    #[test]
    fn coding_agent_failures_are_classified_by_their_cause() {
        for (status, cause, expected) in [
            (Some(400), "Credit balance is too low", ErrorKind::RateLimit),
            (Some(400), "API key not valid. Please pass a valid API key.", ErrorKind::Auth),
            (Some(403), "This model requires moderation. Your input was flagged", ErrorKind::Rejected),
            (Some(400), "Prompt is too long", ErrorKind::Rejected),
            (Some(400), "Cannot download https://files.test/credit balance is too low", ErrorKind::Rejected),
            (None, "Prompt is too long", ErrorKind::Rejected),
            (None, "This request appears to violate our Usage Policy", ErrorKind::Rejected),
            (None, "Connection error", ErrorKind::Unavailable),
        ] {
            assert_eq!(failure("agent", status, cause).kind, expected, "{cause}");
        }
    }
}
