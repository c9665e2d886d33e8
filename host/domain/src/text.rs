/// An immutable string that is cheap to clone.
pub type Text = smol_str::SmolStr;

/// Generates a unique id for a context, a message or a batch.
pub fn new_id() -> Text {
    Text::new(uuid::Uuid::now_v7().hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()))
}
