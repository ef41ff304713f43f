"""The `workloads` section of a policy, which adds to what we know of gangs and leaders."""

from pydantic import Field, field_validator

from reconciler.model.selectors import Requirement, Selector, check_syntax
from reconciler.settings.section import LabelSelector, Section


class WorkloadSettings(Section):
    """The labels that mark gangs and leaders, beside those of the known systems."""

    gang_labels: list[str] = Field(default=[], max_length=32)
    leader_selectors: list[LabelSelector] = Field(default=[], max_length=32)

    @field_validator("gang_labels")
    @classmethod
    def _label_keys(cls, keys: list[str]) -> list[str]:
        check_syntax(Selector(tuple(Requirement(key, "Exists") for key in keys)))
        return keys

    @field_validator("leader_selectors")
    @classmethod
    def _not_empty(cls, selectors: list[LabelSelector]) -> list[LabelSelector]:
        if not all(each.selector.requirements for each in selectors):
            raise ValueError("an empty selector would make every pod a leader; give it matchLabels")
        return selectors
