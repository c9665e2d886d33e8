//! The context file: a description of the workspace, which the agent writes on an operator's request.

mod file;

use std::io;
use std::sync::Arc;

use a2a_host_domain::executor::READ_ONLY_CONTEXT_PREFIX;
use a2a_host_domain::{
    Caller, Error, Message, Part, RESPONSE_ARTIFACT, SendRequest, SendResult, TaskState, new_id,
};
use a2a_host_engine::Engine;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::request::Parts;
use http::{StatusCode, header};
use serde::Deserialize;
use serde_json::json;

use self::file::ContextFile;
use super::admin::authorize_operator;
use super::read_small_body;
use crate::http::responses::encode_error;
use crate::request_context::RequestContext;

const DEFAULT_PROMPT: &str = "Explore this workspace, and describe it for someone who is about to work in it: its \
                      purpose, its layout, its main components, how to build and test it, and its conventions.";

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct BuildRequest {
    prompt: Option<String>,
}

/// Any caller may read the file, because any caller may ask the agent to read the workspace.
pub async fn get_context(Extension(context): Extension<RequestContext>, head: Parts) -> Response {
    let call = match context.authorize(&head, None).await {
        Ok(call) => call,
        Err(error) => return encode_error(&head, error),
    };
    let Some(file) = ContextFile::from_snapshot(&call.agent.engine.get_snapshot()) else {
        return create_no_workspace_response();
    };
    let headers = [
        (header::CONTENT_TYPE, "text/markdown; charset=utf-8"),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    match file.run_blocking(ContextFile::read).await {
        Ok(bytes) => (headers, bytes).into_response(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => create_error_response(
            StatusCode::NOT_FOUND,
            "There is no context file yet. POST /context/build makes it",
        ),
        Err(error) => create_file_error_response(&file, &error),
    }
}

/// Only for operators, because it writes to the original workspace, from which every conversation starts.
pub async fn build_context(
    Extension(context): Extension<RequestContext>,
    head: Parts,
    body: Body,
) -> Response {
    let result = async {
        let call = authorize_operator(&context, &head).await?;
        let body = read_small_body(&context, body).await?;
        let request =
            if body.is_empty() { Ok(BuildRequest::default()) } else { serde_json::from_slice(&body) };
        let create_body_error =
            |error| Error::InvalidParams(format!(r#"The body must be empty or {{"prompt": TEXT}}: {error}"#));
        let BuildRequest { prompt } = request.map_err(create_body_error)?;
        // Spawned, so that the file is written even if the client disconnects.
        let build = tokio::spawn(generate_context_file(call.agent.engine.clone(), call.caller, prompt));
        build.await.map_err(|_| Error::Internal("The build was interrupted".into()))?
    };
    result.await.unwrap_or_else(|error| encode_error(&head, error))
}

async fn generate_context_file(
    engine: Arc<Engine>,
    caller: Caller,
    prompt: Option<String>,
) -> Result<Response, Error> {
    let Some(file) = ContextFile::from_snapshot(&engine.get_snapshot()) else {
        return Ok(create_no_workspace_response());
    };
    // Checked first, so that no model call is wasted.
    if let Err(error) = file.run_blocking(ContextFile::check_path).await {
        return Ok(create_file_error_response(&file, &error));
    }
    let configured = engine.get_snapshot().settings.context.prompt.clone();
    let prompt = prompt.filter(|prompt| !prompt.trim().is_empty()).or(configured);
    let text = format!(
        "{}\n\nThe workspace is read-only. All that you say is saved as {}, so do not write that file, and do not \
         comment on your work: reply with its Markdown content alone.",
        prompt.as_deref().unwrap_or(DEFAULT_PROMPT),
        file.name.display(),
    );
    let request = SendRequest {
        message: Message { id: new_id(), parts: vec![Part::text(text)], ..Message::default() },
        context_id: Some(format!("{READ_ONLY_CONTEXT_PREFIX}{}", new_id()).into()),
        ..SendRequest::default()
    };
    let content = match extract_response_text(engine.send_message(&caller, request).await?) {
        Ok(content) => Arc::<str>::from(content),
        Err(reason) => {
            return Ok(create_error_response(
                StatusCode::INTERNAL_SERVER_ERROR,
                &format!("The build failed: {reason}"),
            ));
        }
    };
    let file_content = content.clone();
    Ok(match file.run_blocking(move |file| file.replace(file_content.as_bytes())).await {
        Ok(()) => {
            let message = format!("Wrote {}", file.name.display());
            Json(
                json!({"status": "completed", "message": message, "response": *content, "context": *content}),
            )
            .into_response()
        }
        Err(error) => create_file_error_response(&file, &error),
    })
}

fn extract_response_text(result: SendResult) -> Result<String, String> {
    let text = match result {
        SendResult::Message { message, .. } => message.to_text(),
        SendResult::Task(task) if task.status.state == TaskState::Completed => {
            let parts = task
                .artifacts
                .iter()
                .filter(|artifact| artifact.id == RESPONSE_ARTIFACT)
                .flat_map(|artifact| &artifact.parts);
            parts.filter_map(Part::as_text).collect()
        }
        SendResult::Task(task) => {
            return Err(task
                .status
                .message
                .map_or_else(|| "The task was canceled.".into(), |message| message.to_text()));
        }
    };
    if text.trim().is_empty() { Err("The agent gave no text.".into()) } else { Ok(text) }
}

fn create_error_response(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({"error": message}))).into_response()
}

fn create_no_workspace_response() -> Response {
    create_error_response(StatusCode::NOT_FOUND, "This agent has no workspace, and so no context file")
}

fn create_file_error_response(file: &ContextFile, error: &io::Error) -> Response {
    let message = format!(
        "{} must be a plain file in a directory of the workspace, with no symbolic link in its path: {error}",
        file.name.display()
    );
    create_error_response(StatusCode::INTERNAL_SERVER_ERROR, &message)
}
