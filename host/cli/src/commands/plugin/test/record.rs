//! `plugin test --record`: real turns, with no server and no stored task.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use a2a_host_config::{Settings, StoreSettings};
use a2a_host_daemon::DataDir;
use a2a_host_domain::secrets::SecretMasker;
use a2a_host_domain::{Caller, Message, Part, SendRequest, SendResult, new_id};
use a2a_host_engine::{Engine, EngineDependencies};
use a2a_host_registry::{Permission, PluginRegistry, PluginUnderTest, as_component_path};
use a2a_host_server::A2aPushEncoder;
use anyhow::{Result, anyhow, ensure};

use super::{Args, list_case_files};
use crate::assets::open_registry;
use crate::terminal::print_stderr;

const AGENT_NAME: &str = "recording";

/// Returns the case files that were created.
pub async fn record_cases(
    data_dir: &DataDir,
    installed_registry: &PluginRegistry,
    settings: &Settings,
    plugin_under_test: &PluginUnderTest,
    args: &Args,
    directory: &Path,
    secrets: &SecretMasker,
) -> Result<Vec<PathBuf>> {
    let name = &plugin_under_test.manifest().name;
    let requested = plugin_under_test.get_requested_permissions().map_err(|error| anyhow!("{error}"))?;
    let settings = set_default_backend(
        settings,
        name,
        requested.iter().any(|permission| matches!(permission, Permission::Backend(_))),
    );
    // A component file is installed in a temporary data directory, so that neither it nor its grants persist.
    let (temp_dir, temp_registry);
    let registry = match as_component_path(&args.plugin) {
        None => installed_registry,
        Some(file) => {
            let descriptions: Vec<_> = requested.iter().map(ToString::to_string).collect();
            ensure!(
                args.grant || requested.is_empty(),
                "{name} asks for {}; allow that with --grant",
                descriptions.join(" ")
            );
            temp_dir = tempfile::tempdir_in(data_dir.path())?;
            std::os::unix::fs::symlink(data_dir.path().join("cache"), temp_dir.path().join("cache"))?;
            temp_registry = open_registry(&DataDir::open(Some(temp_dir.path()))?, secrets)?;
            temp_registry.protect_paths([data_dir.path().into()]);
            // The grants file records which settings an earlier version marked as secret.
            if installed_registry.get_grants_path().exists() {
                fs::copy(installed_registry.get_grants_path(), temp_registry.get_grants_path())?;
            }
            fs::copy(file, temp_registry.get_plugin_directory().join(format!("{name}.wasm")))?;
            let permissions: Vec<_> = requested.iter().cloned().collect();
            temp_registry
                .grant_permissions(&settings, name, Some(plugin_under_test.digest()), &permissions)
                .await?;
            &temp_registry
        }
    };
    registry.enable_recording(directory)?;
    let existing_files = list_case_files(directory)?;
    let in_memory = StoreSettings { url: Some("memory".into()), ..StoreSettings::default() };
    let dependencies = EngineDependencies {
        agent: AGENT_NAME.into(),
        store: a2a_host_store::open(&in_memory, data_dir.path()).await?,
        secrets: secrets.clone(),
        push_encoder: Arc::new(A2aPushEncoder),
    };
    let backend_set = registry.load_backends(AGENT_NAME, &settings).await?.backend_set;
    let engine = Engine::start(dependencies, Arc::new(settings), backend_set).await?;
    let result = send_messages(&engine, args).await;
    engine.shutdown().await;
    result?;
    let mut files = list_case_files(directory)?;
    files.retain(|file| !existing_files.contains(file));
    ensure!(!files.is_empty(), "nothing was recorded, since no turn reached the plugin");
    Ok(files)
}

/// Makes `plugin` the default backend, with its own entry if the configuration has one.
fn set_default_backend(settings: &Settings, plugin: &str, keeps_backends: bool) -> Settings {
    let mut settings = settings.clone();
    let mut entries = settings.backends.iter().chain(&settings.skills);
    let configured = entries.find(|(name, entry)| entry.plugin.as_ref().unwrap_or(name) == plugin);
    let (name, entry) = configured
        .map(|(name, entry)| (name.clone(), entry.clone()))
        .unwrap_or((plugin.into(), Default::default()));
    settings.skills.clear();
    settings.backends.retain(|_, _| keeps_backends);
    settings.backends.insert(name.clone(), entry);
    settings.backend = Some(name);
    settings
}

async fn send_messages(engine: &Arc<Engine>, args: &Args) -> Result<()> {
    let (caller, context_id) = (Caller { name: AGENT_NAME.into(), operator: false }, Some(new_id()));
    let mut paused_task_id = None;
    for text in &args.message {
        let message = Message { id: new_id(), parts: vec![Part::text(text)], ..Message::default() };
        let (context_id, skill) = (context_id.clone(), args.skill.as_ref().map(Into::into));
        let request = SendRequest {
            message,
            task_id: paused_task_id.take(),
            context_id,
            skill,
            ..SendRequest::default()
        };
        if let SendResult::Task(task) = engine.send_message(&caller, request).await? {
            let status_text =
                task.status.message.map(|message| format!(": {}", message.to_text())).unwrap_or_default();
            print_stderr(format_args!("{:?}{status_text}", task.status.state));
            paused_task_id = task.status.state.is_paused().then(|| task.header.id.to_string().into());
        }
    }
    if let Some(task) = paused_task_id {
        engine.cancel_task(&caller, &task).await?;
    }
    Ok(())
}
