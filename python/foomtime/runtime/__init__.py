"""Programs, turns and the rules that they run under. `docs/architecture.md` has the map."""
