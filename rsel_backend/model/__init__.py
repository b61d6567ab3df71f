"""The model that users take away: how it is trained, exported, described and run."""
