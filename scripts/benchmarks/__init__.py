"""A suite is a module here with `run(bench)`: see `harness`. It may use the tests' support."""
