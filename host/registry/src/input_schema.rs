//! Validates a message's data parts against the input schemas of a plugin's skills.

use std::collections::HashMap;

use a2a_host_contract::Manifest;
use a2a_host_domain::{Content, Json, Message};
use a2a_host_runtime::MAX_DOCUMENT_TOKENS;
use a2a_host_runtime::text::escape_untrusted;
use jsonschema::{PatternOptions, Validator};
use serde_json::Value;

use crate::schema_error::{SchemaError, Validated};

/// By skill id.
pub struct InputValidators(HashMap<String, Validator>);

impl InputValidators {
    pub fn compile(manifest: &Manifest) -> Result<Self, String> {
        // These patterns run on callers' text outside the sandbox, so they must match in linear time.
        let options = jsonschema::options().with_pattern_options(PatternOptions::regex());
        let mut validators = HashMap::new();
        for skill in &manifest.skills {
            let Some(schema) = &skill.input_schema else { continue };
            let validator = options.build(schema).map_err(|error| {
                let cause = escape_untrusted(&error.to_string());
                format!("the input schema of its skill `{}` is not valid: {cause}", skill.id)
            })?;
            validators.insert(skill.id.clone(), validator);
        }
        Ok(Self(validators))
    }

    pub fn validate(&self, skill: &str, message: &Message) -> Result<(), String> {
        let Some(validator) = self.0.get(skill) else { return Ok(()) };
        for (index, part) in message.parts.iter().enumerate() {
            if let Content::Data(data) = &part.content
                && let Err(SchemaError { path, reason }) = validate_data(validator, data)
            {
                let error = format!("{path}: {reason}");
                return Err(format!("message.parts[{index}].data{error:.400} (for the skill {skill})"));
            }
        }
        Ok(())
    }
}

/// Validation needs the data as a tree, so the data's size is limited.
fn validate_data(validator: &Validator, data: &Json) -> Result<(), SchemaError> {
    let to_error = |reason| SchemaError { path: String::new(), reason };
    if data.tokens().nth(MAX_DOCUMENT_TOKENS).is_some() {
        return Err(to_error(format!(
            "has more than {MAX_DOCUMENT_TOKENS} JSON tokens, too many to validate"
        )));
    }
    let data = data.decode::<Value>().map_err(|error| to_error(error.to_string()))?;
    validator.validate(&data).map_err(|error| SchemaError::new(&error, Validated::SkillInput))
}

#[cfg(test)]
mod tests {
    use a2a_host_contract::Skill;
    use a2a_host_domain::Part;
    use serde_json::json;

    use super::*;

    fn compile_schema(schema: Value) -> Result<InputValidators, String> {
        let skill = Skill { id: "sum".into(), input_schema: Some(schema), ..Skill::default() };
        InputValidators::compile(&Manifest { skills: vec![skill], ..Manifest::default() })
    }

    #[test]
    fn data_too_large_to_validate_is_rejected() {
        let validators = compile_schema(json!({"type": "array"})).unwrap();
        let validate = |length| {
            let data = Content::Data(Json::encode(&vec![0; length]).unwrap());
            validators.validate("sum", &Message::from_agent(vec![Part::new(data)]))
        };
        assert_eq!(validate(1000), Ok(()));
        assert!(validate(MAX_DOCUMENT_TOKENS / 2).unwrap_err().contains("too many to validate"));
    }

    #[test]
    fn schema_with_external_reference_or_backtracking_is_rejected() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "{}").unwrap();
        let external = json!({"$ref": format!("file://{}", file.path().display())});
        for schema in [external, json!({"pattern": r"(a+)\1"}), json!({"type": 7})] {
            assert!(compile_schema(schema).err().unwrap().contains("skill `sum` is not valid"));
        }
    }
}
