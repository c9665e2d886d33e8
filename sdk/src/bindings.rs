wit_bindgen::generate!({
    path: "wit",
    world: "a2a-host:plugin/plugin",
    with: {
        "wasi:io/error@0.2.12": wasip2::io::error,
        "wasi:io/poll@0.2.12": wasip2::io::poll,
        "wasi:io/streams@0.2.12": wasip2::io::streams,
    },
    additional_derives: [PartialEq],
    pub_export_macro: true,
    export_macro_name: "export_component",
});
