"""The settings that embedding needs, with or without Label Studio."""

from pathlib import Path
from typing import Annotated, Literal

from platformdirs import user_data_path
from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_settings import BaseSettings, SettingsConfigDict

# How a team's own model wants its pixels: by ImageNet's mean and deviation, or scaled to one of these ranges.
PixelScale = Literal["imagenet", "0..1", "-1..1", "0..255"]


class MediaSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="RSEL_", env_ignore_empty=True, validate_by_name=False)

    data_dir: Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())] = Field(
        default_factory=lambda: user_data_path("rsel", appauthor=False)
    )
    encoder: str = "balanced"
    ray_address: str | None = None
    merge_copies: bool = True
    view_images: int = Field(default=10_000, ge=0)
    patch_megabytes: int = Field(default=2_000, ge=1_000)
    text_model: str = "google/siglip2-base-patch16-224"
    tuned_model: str = "facebook/dinov2-small"
    proposal_model: str = "facebook/detr-resnet-50"
    prompt_model: str = "facebook/sam2.1-hiera-tiny"
    own_embeddings: Path | None = None
    own_model: Path | None = None
    own_model_pixels: PixelScale = "imagenet"
    # If this is None, held-out labels decide whether a tuned encoder is used.
    tune: Annotated[bool | None, BeforeValidator(lambda value: None if str(value).lower() == "auto" else value)] = None

    @property
    def takes_prompts(self) -> bool:
        return self.prompt_model.lower() != "none"
