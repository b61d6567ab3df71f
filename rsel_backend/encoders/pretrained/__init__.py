"""The pretrained models: DINOv2, SigLIP and any other `transformers` vision model."""
