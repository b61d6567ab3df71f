"""Talk to Label Studio: its API, its label configs and its exports."""
