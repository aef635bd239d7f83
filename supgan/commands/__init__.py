"""One module for each `supgan` command, with `add_arguments(parser)` and `run(args)`."""
