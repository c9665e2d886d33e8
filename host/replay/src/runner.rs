//! Runs a plugin against a case or the contract checks, with no program, network or grant.

use std::future::poll_fn;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use a2a_host_config::PluginLimits;
use a2a_host_contract::{Access, Environment, Manifest, Needs};
use a2a_host_domain::executor::{TurnError, TurnErrorKind};
use a2a_host_domain::routing::BackendAllowlist;
use a2a_host_runtime::permission::{Permission, PermissionSet, find_uncovered};
use a2a_host_runtime::{
    HostState, InstanceCapabilities, LinkedComponent, PluginInstance, PoolQuota, Preopen,
};
use serde_json::json;

use crate::format::{Case, Event, Header};
use crate::intercept::InterceptedTurn;
use crate::replayer::{ReplayState, Replayer};

/// Timeouts are counted in ticks, so that a busy machine slows a replay down but never fails it.
const TICK_INTERVAL: Duration = Duration::from_millis(100);
/// The timeout for a plugin that is not being polled.
const MAX_IDLE_TICKS: u32 = 20;
/// The timeout for a plugin that runs without advancing the cursor.
const MAX_STALLED_TICKS: u32 = 300;

pub struct PluginUnderTest {
    pub component: LinkedComponent,
    pub manifest: Manifest,
    pub digest: String,
    /// The plugin's configured settings as JSON and the permissions that it requests, or the settings' error.
    pub configuration: Result<(String, PermissionSet), String>,
    pub limits: PluginLimits,
}

impl PluginUnderTest {
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    pub fn digest(&self) -> &str {
        &self.digest
    }

    pub fn get_requested_permissions(&self) -> Result<&PermissionSet, &str> {
        self.configuration.as_ref().map(|(_, requested)| requested).map_err(String::as_str)
    }

    /// An error describes how the plugin deviates from `case`.
    pub async fn replay(&self, case: &Case) -> Result<(), String> {
        let replayer = Arc::new(Replayer::new(case.header.clone(), &case.events));
        let needs = self.query_needs(&case.header).await?;
        self.run_with_watchdog(&replayer, &needs).await?;
        check_used_permissions(&replayer, &needs)
    }

    /// Runs one turn in which every request and spawn fails, and one turn that is canceled. The settings come from
    /// `settings_case` if it is given.
    pub async fn check_contract(
        &self,
        settings_case: Option<&Case>,
    ) -> Vec<(&'static str, Result<(), String>)> {
        const TURN_CHECK: &str = "a turn ends, within its limits and with no crash";
        let (header, needs) = match self.build_contract_header(settings_case).await {
            Ok(prepared) => prepared,
            Err(reason) => {
                return vec![(
                    TURN_CHECK,
                    Err(format!("it needs settings, from a case or --config: {reason}")),
                )];
            }
        };
        let [normal, canceled] = [(); 2].map(|()| Arc::new(Replayer::new(header.clone(), &[])));
        canceled.with_state(|state| state.is_canceled = true);
        vec![
            (TURN_CHECK, self.run_with_watchdog(&normal, &needs).await),
            ("it uses nothing that it does not ask for", check_used_permissions(&normal, &needs)),
            ("a canceled turn ends", self.run_with_watchdog(&canceled, &needs).await),
        ]
    }

    async fn build_contract_header(&self, settings_case: Option<&Case>) -> Result<(Header, Needs), String> {
        let mut header = settings_case.map(|case| case.header.clone()).unwrap_or_default();
        if settings_case.is_none() {
            let (settings, _) = self.configuration.clone()?;
            header.settings = serde_json::from_str(&settings).map_err(|error| error.to_string())?;
        }
        let needs = self.query_needs(&header).await?;
        if settings_case.is_none() {
            for secret in &needs.secrets {
                let (environment, name) = (&mut header.environment, &secret.name);
                environment.secrets.insert(name.clone(), a2a_host_egress::generate_placeholder());
                if !needs.programs.is_empty() {
                    environment.relays.insert(name.clone(), secret.origin.clone());
                }
            }
        }
        header.environment.spare = false;
        header.backends = vec![BackendAllowlist::WILDCARD.into()];
        Ok((header, needs))
    }

    async fn query_needs(&self, header: &Header) -> Result<Needs, String> {
        let (component, name) = (self.component.clone(), self.manifest.name.clone());
        let settings = json!(header.settings).to_string();
        let needs = tokio::task::spawn_blocking(move || component.query_needs(&name, &settings)).await;
        needs.map_err(|error| error.to_string())?.map_err(|error| format!("it refuses the settings: {error}"))
    }

    async fn run_with_watchdog(&self, replayer: &Arc<Replayer>, needs: &Needs) -> Result<(), String> {
        let capabilities = InstanceCapabilities {
            limits: self.limits.clone(),
            backends: replayer.header.backends.clone(),
            interceptor: replayer.clone(),
            ..InstanceCapabilities::deny_all(&self.manifest.name)
        };
        let turns = run_turns(self.component.clone(), capabilities, replayer.clone(), needs.clone());
        let poll_count = Arc::new(AtomicUsize::new(0));
        let counter = poll_count.clone();
        // The task is aborted when its handle is dropped.
        let mut task = wasmtime_wasi::runtime::spawn(async move {
            let mut turns = pin!(turns);
            poll_fn(|context| {
                counter.fetch_add(1, Relaxed);
                turns.as_mut().poll(context)
            })
            .await
        });
        let mut finished =
            pin!(replayer.wait_until(|state| (state.error.is_some() || state.is_finished()).then_some(())));
        let output_mb = self.limits.output_mb;
        let exceeds_output_limit =
            |state: &ReplayState| state.output_bytes > output_mb.saturating_mul(1 << 20);
        let (mut idle_ticks, mut stalled_ticks, mut cursor) = (0, 0, 0);
        loop {
            tokio::select! {
                biased;
                () = &mut finished => break,
                result = &mut task => {
                    if let Err(error) = result {
                        replayer.with_state(|state| state.set_error(error.message));
                    }
                    break;
                }
                () = tokio::time::sleep(TICK_INTERVAL) => {}
            }
            idle_ticks = if poll_count.swap(0, Relaxed) == 0 { idle_ticks + 1 } else { 0 };
            let should_abort = replayer.with_state(|state| {
                if idle_ticks > 0 {
                    state.defer_inputs();
                }
                let has_advanced = std::mem::replace(&mut cursor, state.cursor()) != cursor;
                stalled_ticks = if has_advanced { 0 } else { stalled_ticks + 1 };
                if stalled_ticks > MAX_STALLED_TICKS || idle_ticks.min(stalled_ticks) > MAX_IDLE_TICKS {
                    state.report_stall();
                }
                // The host gives no grace period to a plugin that does not poll for cancellation.
                let ignores_cancel =
                    replayer.is_contract_check && state.is_canceled && !state.has_graceful_cancel;
                (ignores_cancel && idle_ticks > 0) || exceeds_output_limit(state)
            });
            if should_abort {
                break;
            }
        }
        replayer.with_state(|state| match state.error.clone() {
            _ if exceeds_output_limit(state) => {
                Err(format!("its output is over the limit of {output_mb} MB (limits.outputMb)"))
            }
            error => error.map_or(Ok(()), Err),
        })
    }
}

fn check_used_permissions(replayer: &Replayer, needs: &Needs) -> Result<(), String> {
    let origins = needs.http.iter().chain(needs.secrets.iter().map(|secret| &secret.origin));
    let requested = (origins.filter_map(|origin| origin.parse().ok()).map(Permission::Http))
        .chain(needs.programs.iter().map(|program| Permission::Program(program.name.clone())))
        .chain(needs.backends.iter().cloned().map(Permission::Backend))
        .collect();
    match replayer.with_state(|state| find_uncovered(&state.used_permissions, &requested)).first() {
        Some(permission) => Err(format!("it uses {permission}, which it does not ask for")),
        None => Ok(()),
    }
}

/// Adds the directories that the host would provide, if the case does not name them.
fn add_default_directories(mut environment: Environment, needs: &Needs) -> Environment {
    let has_programs = !needs.programs.is_empty();
    if has_programs || needs.workspace.is_some() {
        environment.workspace.get_or_insert("/workspace".into());
    }
    if has_programs {
        environment.home.get_or_insert("/agent/home".into());
    }
    environment
}

/// Each directory that the plugin requests is backed by an empty temporary one. No other is accessible.
async fn run_turns(
    component: LinkedComponent,
    mut capabilities: InstanceCapabilities,
    replayer: Arc<Replayer>,
    needs: Needs,
) -> Result<(), TurnError> {
    let environment = add_default_directories(replayer.header.environment.clone(), &needs);
    let workspace_access = needs.workspace.as_ref().map_or(Access::Write, |need| need.access);
    let mut guest_paths = vec![("/", None)];
    guest_paths.extend(environment.workspace.as_deref().map(|path| (path, Some(workspace_access))));
    guest_paths.extend(environment.home.as_deref().map(|path| (path, Some(Access::Write))));
    guest_paths
        .extend(needs.folders.iter().chain(&needs.workspace).map(|need| (&*need.path, Some(need.access))));

    let to_error =
        |error| TurnError::new(TurnErrorKind::Internal, format!("cannot create a directory: {error}"));
    let mut temporary_directories = Vec::new();
    for (guest_path, access) in guest_paths {
        let directory = tempfile::tempdir().map_err(to_error)?;
        let preopen = Preopen::open_blocking(directory.path(), Path::new(guest_path), access);
        capabilities.preopens.push(preopen.map_err(to_error)?);
        temporary_directories.push(directory);
    }
    let permit = Arc::<PoolQuota>::default().acquire_slots(component.slots_per_instance)?;
    let mut instance =
        PluginInstance::new(&component, permit, HostState::new(Arc::new(capabilities))).await?;
    let (settings, environment) =
        (json!(replayer.header.settings).to_string(), json!(environment).to_string());
    if let Err(error) = instance.initialize(&settings, &environment).await {
        replayer.with_state(|state| state.set_error(format!("it does not start: {error}")));
        return Ok(());
    }
    if replayer.is_contract_check
        && let Event::Turn { message, info } = Event::new_text_turn("Hello.")
    {
        let result =
            instance.execute(Arc::new(InterceptedTurn::Replayed(replayer.clone(), message, info))).await;
        return if instance.is_reusable() { Ok(()) } else { result };
    }
    let is_turn = |event: &Event| matches!(event, Event::Turn { .. });
    while let Event::Turn { message, info } = replayer.wait_until(|state| state.take_due(is_turn)).await {
        let result =
            instance.execute(Arc::new(InterceptedTurn::Replayed(replayer.clone(), message, info))).await;
        // A mismatch is stored in `ReplayState::error`.
        replayer.check_event(&Event::from_turn_result(&result)).ok();
    }
    Ok(())
}
