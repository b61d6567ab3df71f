"""Many images reviewed on one screen."""
