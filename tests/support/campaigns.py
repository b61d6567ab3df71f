"""Campaigns with embeddings that no encoder made, and the models behind them."""

import numpy as np

from rsel_backend import Campaign
from rsel_backend.core.embeddings import EmbeddedRows


def fit_of(campaign):
    return campaign.state.loop.fit


def with_embeddings(campaign, embeddings, rows=None, student=None):
    """Gives the campaign these embeddings of `rows`, or of all its rows, as a job would."""
    loop, rows = campaign.state.loop, np.arange(len(campaign)) if rows is None else rows
    loop.use(loop.context._replace(job_result=EmbeddedRows(rows, embeddings, student)))
    return campaign


def campaign_on(embeddings, **options):
    """A campaign whose features are these embeddings."""
    campaign = Campaign(embeddings.features, **options)
    campaign.state.loop.estimator.embeddings = embeddings
    return campaign
