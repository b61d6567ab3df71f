"""Pick the images most worth labelling, and pre-label the rest.

The names in `__all__` are the public interface. They load on first use, so importing the package is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rsel_backend.api.boxes import BoxCampaign
    from rsel_backend.api.campaign import Campaign
    from rsel_backend.api.tags import TagCampaign
    from rsel_backend.core.select.ipm import select_ipm
    from rsel_backend.core.select.joint import select_joint
    from rsel_backend.encoders.embedding import embed_images
    from rsel_backend.model.running import predict_images

__all__ = ["BoxCampaign", "Campaign", "TagCampaign", "embed_images", "predict_images", "select_ipm", "select_joint"]

_MODULES = {
    "BoxCampaign": "api.boxes",
    "Campaign": "api.campaign",
    "TagCampaign": "api.tags",
    "embed_images": "encoders.embedding",
    "predict_images": "model.running",
    "select_ipm": "core.select.ipm",
    "select_joint": "core.select.joint",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
