//! Implements the server's plugin administration routes with the plugin registry.

use std::sync::Arc;

use a2a_host_domain::Error;
use a2a_host_engine::Engine;
use a2a_host_registry::{Permission, PluginRegistry};
use a2a_host_server::{GrantRequest, JsonFuture, PluginAdmin};
use serde_json::json;

pub struct RegistryPluginAdmin(pub Arc<PluginRegistry>);

impl PluginAdmin for RegistryPluginAdmin {
    fn list_plugins(&self, engine: Arc<Engine>) -> JsonFuture<'_> {
        Box::pin(async move {
            let settings = engine.get_snapshot().settings.clone();
            let plugins = self.0.get_overview(engine.id(), &settings).await;
            Ok(json!({ "plugins": plugins.map_err(|error| Error::Unavailable(error.to_string()))? }))
        })
    }

    /// The file watcher detects the changed grants file and reloads, as it does after `plugin grant`.
    fn grant_permissions(
        &self,
        engine: Arc<Engine>,
        GrantRequest { name, digest, rights: permissions }: GrantRequest,
    ) -> JsonFuture<'_> {
        Box::pin(async move {
            let permissions: Result<Vec<Permission>, _> =
                permissions.iter().map(|text| text.parse()).collect();
            let permissions = permissions.map_err(Error::InvalidParams)?;
            let settings = engine.get_snapshot().settings.clone();
            let granted = self.0.grant_permissions(&settings, &name, Some(&digest), &permissions).await;
            let granted = granted.map_err(|error| Error::InvalidParams(error.to_string()))?;
            tracing::info!("{}", granted.to_string().replace("\n ", ";"));
            Ok(json!({ "granted": granted }))
        })
    }
}
