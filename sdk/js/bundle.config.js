// The host supplies these modules.
export default { external: [/^(a2a-host|wasi):/] };
