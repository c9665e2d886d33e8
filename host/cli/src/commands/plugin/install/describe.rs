//! Formats a plugin's manifest and permissions for the operator's approval.

use a2a_host_registry::{PluginInspection, UpgradeDiff};
use serde_json::{Value, json};

pub fn format_title(inspection: &PluginInspection) -> String {
    format!("{} {}", inspection.manifest.name, inspection.manifest.version).trim_end().into()
}

/// The requested permissions come last, so that the plugin's own text cannot scroll them off the screen.
pub fn format_inspection(inspection: &PluginInspection) -> String {
    let PluginInspection { manifest, digest, asks: requested, holds: granted, problem, upgrade, .. } =
        inspection;
    let mut lines = vec![format_title(inspection)];
    // Each value is collapsed to one line, so that it cannot spoof another label.
    let mut add_line = |label: &str, value: &str| {
        let value = value.split_whitespace().collect::<Vec<_>>().join(" ");
        lines.extend((!value.is_empty()).then(|| format!("  {label:<9} {value}")));
    };
    add_line("about", &manifest.description);
    add_line("lifetime", json!(manifest.lifetime).as_str().unwrap_or_default());
    add_line("takes", &manifest.input_modes.join(" "));
    manifest
        .skills
        .iter()
        .for_each(|skill| add_line("skill", &format!("{}: {}", skill.id, skill.description)));
    manifest.settings.iter().flat_map(format_settings).for_each(|setting| add_line("setting", &setting));
    upgrade.iter().flat_map(|upgrade| &upgrade.changes).for_each(|change| add_line("change", change));
    add_line("digest", digest.as_deref().unwrap_or("(bundled)"));
    if let Some(UpgradeDiff { from_version, from_digest, dropped_rights, inherits, .. }) = upgrade {
        add_line("replaces", &format!("{from_version} {from_digest}"));
        dropped_rights.iter().for_each(|permission| add_line("gives up", &permission.to_string()));
        inherits.iter().flatten().for_each(|permission| add_line("inherits", &permission.to_string()));
    }
    match problem {
        Some(problem) => add_line("asks", &format!("unknown until its settings are valid: {problem}")),
        None if requested.is_empty() => add_line("asks", "nothing"),
        None => {}
    }
    for permission in requested {
        let is_new = upgrade.as_ref().is_some_and(|upgrade| upgrade.new_rights.contains(permission));
        add_line(if is_new { "asks NEW" } else { "asks" }, &permission.to_string());
    }
    granted.iter().for_each(|permission| add_line("holds", &permission.to_string()));
    lines.join("\n")
}

fn format_settings(schema: &Value) -> impl Iterator<Item = String> {
    schema["properties"].as_object().into_iter().flatten().map(|(name, property)| {
        let is_required = schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
        let default = Some(&property["default"]).filter(|default| !default.is_null());
        let annotations = [
            is_required.then(|| " (required)".into()),
            (property["writeOnly"] == true).then(|| " (secret)".into()),
            default.map(|default| format!(" (default {default})")),
            property["description"].as_str().map(|description| format!(": {description}")),
        ];
        name.clone() + &annotations.into_iter().flatten().collect::<String>()
    })
}
