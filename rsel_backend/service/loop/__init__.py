"""The worker, and the steps of a project's round."""
