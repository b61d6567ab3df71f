"""A SAM 2 with small random weights."""

from rsel_backend.prompting import prompter


def use_quickly(monkeypatch, folder):
    """Prompters use the model in that folder, in torch and on small images."""
    monkeypatch.setenv("RSEL_PROMPT_MODEL", folder)
    monkeypatch.setattr("rsel_backend.encoders.graphs.hiera_graph.checked_encoder", lambda _, __, stock: stock)
    monkeypatch.setattr(prompter, "SIDES_FOR_BOXES", (64,))
    monkeypatch.setattr(prompter, "SIDES_FOR_CLICKS", (64, 128))


def tiny_sam(folder):
    """Write it to the folder, and return that as a value for `prompt_model`."""
    import torch
    from transformers import Sam2Config, Sam2Model

    widths = [4, 8, 16, 32]
    backbone = {
        "model_type": "sam2_hiera_det_model",
        "hidden_size": widths[0],
        "embed_dim_per_stage": widths,
        "blocks_per_stage": [1, 2, 3, 2],
        "num_attention_heads_per_stage": [1, 2, 2, 4],
        "global_attention_blocks": [5],
    }
    config = Sam2Config(
        vision_config={"backbone_config": backbone, "backbone_channel_list": widths[::-1], "fpn_hidden_size": 16},
        prompt_encoder_config={"hidden_size": 16},
        mask_decoder_config={"hidden_size": 16, "mlp_dim": 16, "num_attention_heads": 1, "iou_head_hidden_dim": 16},
    )
    torch.manual_seed(0)
    model = Sam2Model(config)
    for name, weights in model.named_parameters():
        if "norm" not in name:
            torch.nn.init.normal_(weights, std=0.3)
    # The two share their weights in a published model.
    model.shared_image_embedding.load_state_dict(model.prompt_encoder.shared_embedding.state_dict())
    model.save_pretrained(folder)
    return str(folder)
