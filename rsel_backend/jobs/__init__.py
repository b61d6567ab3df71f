"""Background jobs that do slow work on pixels: image-text embeddings, class names and fine-tuning."""
