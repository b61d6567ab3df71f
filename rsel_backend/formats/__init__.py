"""Label files of other tools: reading them as answers, and writing labels to them."""
