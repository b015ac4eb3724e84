"""The one place where the features are registered with the engine."""

from relay.base.settings import Settings
from relay.engine.steps import Engine
from relay.reviews import subject as reviews
from relay.triggers import subject as triggers
from relay.workflows import subject as workflows

FEATURES = (workflows.FEATURE, reviews.FEATURE, triggers.FEATURE)
KINDS = tuple(kind for feature in FEATURES for kind in feature.job_kinds)
"""Every kind of job."""


def create_engine(settings: Settings) -> Engine:
    return Engine(settings, FEATURES)
