"""The `schedulers` section of a policy."""

from functools import cached_property
from typing import Literal

from pydantic import Field

from reconciler.model.schedulers import SchedulerProfile, ScoringStrategy
from reconciler.settings.section import Section

DEFAULT_SCHEDULER = "default-scheduler"


class Scheduler(Section):
    """One entry of `schedulers`: a scheduler with the default plugins, and how it scores resources."""

    name: str = Field(min_length=1)
    scoring: Literal["LeastAllocated", "MostAllocated"]

    @cached_property
    def model(self) -> SchedulerProfile:
        return SchedulerProfile(strategy=ScoringStrategy(self.scoring))
