"""What surrounds the training step: gradients, schedules, saving and resuming."""
