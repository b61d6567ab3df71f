"""What a random sample proves. It knows nothing of how the pre-labels were made."""
