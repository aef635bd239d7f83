"""Writing files safely, and reading ahead."""
