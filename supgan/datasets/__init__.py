"""Making and inspecting training data."""
