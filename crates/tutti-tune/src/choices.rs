//! Showing choices.

/// Choices as `--set` takes them.
pub fn show_choices(choices: &tutti_bundle::Settings) -> String {
    let shown = tutti_ir::spelling::shown(choices);
    shown.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
}
