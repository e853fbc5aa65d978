"""GitHub's events with no webhook: the hub reads what sessions follow, through `gh`."""
