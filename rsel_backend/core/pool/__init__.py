"""What can be known of a pool before any label."""
