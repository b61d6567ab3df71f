"""Find the images that are copies of one another, so that each group counts as one."""
