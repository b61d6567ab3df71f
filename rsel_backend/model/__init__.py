"""The model that users take away: how it is taught, written, described and run."""
