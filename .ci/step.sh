# Sourced: prints a command with the time since its script began, and runs it.
step() {
  printf '\n== [%4ds] %s\n' "$SECONDS" "$*"
  "$@"
}
