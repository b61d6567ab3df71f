"""The routes that Label Studio calls, and the dashboard."""
