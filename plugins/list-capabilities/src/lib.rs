use a2a_host_sdk::{Offering, ProviderStatus, Result, Turn, export};
use a2a_host_sdk_skill::words::{or_unknown, paragraphs, table};
use a2a_host_sdk_skill::{Findings, Reporter, Reporting, Request};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

struct ListCapabilities;

impl Reporter for ListCapabilities {
    const PREVIEW: &'static str = include_str!("../preview.json");
    type Input = IgnoredAny;

    fn report(turn: &Turn, _: Request<IgnoredAny>, providers: &[ProviderStatus]) -> Result<Findings> {
        let Offering { time, skills } = turn.offering()?;
        let skill_rows =
            skills.iter().map(|skill| [&skill.id, &skill.name, &skill.description].map(String::clone));
        let provider_rows = providers.iter().map(|provider| {
            [provider.name.clone(), or_unknown(provider.model.as_ref()), provider.capabilities.join(", ")]
        });
        let text = paragraphs([
            &*format!("**Skills: {}.** Choose one with `metadata.skill`.", skills.len()),
            &table(["ID", "Name", "Description"], skill_rows),
            &table(["Provider", "Model", "Capabilities"], provider_rows),
        ]);
        // Every skill is available through the API and through `a2a-host send`.
        let coverage = json!({ "have": skills.len(), "total": skills.len() });
        let summary = json!({
            "coverage": { "api": coverage, "cli": coverage },
            "totalSkills": skills.len(),
            "generatedAt": time,
            "source": "agent-card",
        });
        let providers = providers.iter().map(|provider| {
            json!({ "id": provider.name, "model": provider.model, "capabilities": provider.capabilities })
        });
        Ok(Findings {
            text,
            summary,
            details: json!({ "skills": skills, "providers": providers.collect::<Value>() }),
        })
    }
}

export!(Reporting<ListCapabilities>);
