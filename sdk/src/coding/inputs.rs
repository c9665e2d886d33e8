use crate::prompt::{Input, Media, Source};
use crate::{Error, Message, Result};

/// Converts `message` for a program that accepts only text and inline images.
pub fn text_and_images(program: &str, message: &Message) -> Result<Vec<Input>> {
    let inputs = Input::all(message, true)?;
    let unsupported = inputs.iter().find_map(|input| match input {
        Input::Pdf(media) | Input::Image(media @ Media { source: Source::Url(_), .. }) => Some(media),
        _ => None,
    });
    let Some(media) = unsupported else { return Ok(inputs) };
    let name = media.filename.as_deref().unwrap_or(media.media_type);
    Err(Error::rejected(format!("{program} cannot read {name}: PDFs and image URLs are not supported")))
}
