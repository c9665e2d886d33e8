/// Exports a [`Plugin`] as the component's executor.
#[macro_export]
macro_rules! export {
    ($plugin:ty) => {
        #[cfg(target_family = "wasm")]
        const _: () = {
            type Exported = $crate::Component<$plugin>;
    $crate::bindings::export_component!(Exported with_types_in $crate::bindings);
        };
        // Prevents dead-code warnings for the whole plugin in a native build.
        #[cfg(not(target_family = "wasm"))]
        const _: fn() -> $crate::Manifest = $crate::describe::<$plugin>;
    };
}
