"""The arguments of kube-scheduler's plugins, with its defaults and its limits."""

from functools import cached_property
from itertools import pairwise
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from reconciler.model.nodes import NodeChoice, NodeTerm, Preferences
from reconciler.model.schedulers import (
    BALANCE,
    DEVICES,
    NODE_AFFINITY,
    POD_AFFINITY,
    RESOURCES,
    SPREAD,
    VOLUME_BINDING,
    DefaultSpread,
)
from reconciler.model.selectors import Requirement, Selector, check_syntax, requirement, selector_of
from reconciler.settings.exact import ExactSection, mistake_at, refuse_repeats
from reconciler.settings.section import Duration, Integer


def _label_key(key: str) -> str:
    check_syntax(Selector((Requirement(key, "Exists"),)))
    return key


def _at_most(most: int) -> AfterValidator:
    def check(value: int) -> int:
        if not 0 <= value <= most:
            raise ValueError(f"it must be from 0 to {most}")
        return value

    return AfterValidator(check)


LabelKey = Annotated[str, AfterValidator(_label_key)]
UpTo100 = Annotated[Integer, _at_most(100)]
NotNegative = Annotated[Integer, _at_most(2**31 - 1)]


class PluginArgs(ExactSection):
    """The keys with which any plugin's arguments may name their own type."""

    api_version: Literal["kubescheduler.config.k8s.io/v1"] | None = None
    kind: str = ""

    @field_validator("kind")
    @classmethod
    def _is_own_name(cls, kind: str) -> str:
        if kind not in ("", cls.__name__):
            raise ValueError(f"it does not match the plugin's name; write {cls.__name__}, or leave it out")
        return kind


class WeightedResource(ExactSection):
    """A resource that a plugin scores. A weight of zero means one."""

    name: str = Field(min_length=1)
    weight: UpTo100 = 1


def _or_cpu_and_memory(resources: list[WeightedResource]) -> tuple[tuple[str, int], ...]:
    return tuple((each.name, each.weight or 1) for each in resources) or (("cpu", 1), ("memory", 1))


class ShapePoint(ExactSection):
    """The score of a node whose resource is used to this percentage."""

    utilization: UpTo100 = 0
    score: Annotated[Integer, _at_most(10)] = 0


class Shaped(ExactSection):
    """A function from utilization to score, as points that straight lines join."""

    shape: list[ShapePoint] = []

    @property
    def points(self) -> tuple[tuple[int, int], ...]:
        return tuple((each.utilization, each.score) for each in self.shape)

    @model_validator(mode="after")
    def _is_in_order(self) -> Self:
        for index, (before, point) in enumerate(pairwise(self.shape), 1):
            if point.utilization <= before.utilization:
                raise mistake_at(("shape", index, "utilization"), "it must be higher than the one before it")
        return self


class ResourceScoring(ExactSection):
    """The `scoringStrategy` of NodeResourcesFit."""

    type: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"]
    resources: list[WeightedResource] = []
    requested_to_capacity_ratio: Shaped = Shaped.model_construct()

    @property
    def weighted_resources(self) -> tuple[tuple[str, int], ...]:
        return _or_cpu_and_memory(self.resources)

    @property
    def shape(self) -> tuple[tuple[int, int], ...]:
        return self.requested_to_capacity_ratio.points if self.type == "RequestedToCapacityRatio" else ()

    @model_validator(mode="after")
    def _has_its_shape(self) -> Self:
        if self.type == "RequestedToCapacityRatio" and not self.shape:
            raise mistake_at(
                ("requestedToCapacityRatio", "shape"),
                "this type needs it; list points like {utilization: 100, score: 10}",
            )
        return self


class NodeResourcesFitArgs(PluginArgs):
    """The arguments of NodeResourcesFit."""

    ignored_resources: list[LabelKey] = []
    ignored_resource_groups: list[LabelKey] = []
    scoring_strategy: ResourceScoring = ResourceScoring.model_construct(type="LeastAllocated")

    @field_validator("ignored_resource_groups")
    @classmethod
    def _are_groups(cls, groups: list[str]) -> list[str]:
        if any("/" in group for group in groups):
            raise ValueError("a group is the part of a resource's name before the /, like example.com")
        return groups


class NodeResourcesBalancedAllocationArgs(PluginArgs):
    """The arguments of NodeResourcesBalancedAllocation."""

    resources: list[WeightedResource] = []

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in _or_cpu_and_memory(self.resources))

    @model_validator(mode="after")
    def _weighs_all_alike(self) -> Self:
        refuse_repeats("resources", (each.name for each in self.resources), "name")
        for index, each in enumerate(self.resources):
            if each.weight > 1:
                raise mistake_at(("resources", index, "weight"), "this plugin allows only 1")
        return self


class DefaultConstraint(ExactSection):
    """One of the `defaultConstraints` of PodTopologySpread."""

    misplaced: ClassVar = {
        "labelSelector": "the scheduler takes it from each pod's owner and Services; remove it"
    }

    max_skew: Annotated[Integer, Field(gt=0)]
    topology_key: LabelKey
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    min_domains: NotNegative = 1
    node_affinity_policy: Literal["Honor", "Ignore"] = "Honor"
    node_taints_policy: Literal["Honor", "Ignore"] = "Ignore"
    match_label_keys: list[str] = []  # The scheduler accepts these, and then replaces the whole selector.

    @property
    def model(self) -> DefaultSpread:
        return DefaultSpread(
            self.topology_key,
            self.max_skew,
            hard=self.when_unsatisfiable == "DoNotSchedule",
            min_domains=self.min_domains or 1,
            honors_affinity=self.node_affinity_policy == "Honor",
            honors_taints=self.node_taints_policy == "Honor",
        )


class PodTopologySpreadArgs(PluginArgs):
    """The arguments of PodTopologySpread."""

    defaulting_type: Literal["System", "List"] = "System"
    default_constraints: list[DefaultConstraint] = []

    @property
    def listed(self) -> tuple[DefaultSpread, ...] | None:
        """The default constraints, or None for the system's."""
        if self.defaulting_type == "System":
            return None
        return tuple(each.model for each in self.default_constraints)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.default_constraints and self.defaulting_type == "System":
            raise mistake_at(("defaultConstraints",), "they need `defaultingType: List` beside them")
        pairs = ((each.topology_key, each.when_unsatisfiable) for each in self.default_constraints)
        refuse_repeats("defaultConstraints", pairs, "topologyKey and whenUnsatisfiable")
        return self


class InterPodAffinityArgs(PluginArgs):
    """The arguments of InterPodAffinity."""

    hard_pod_affinity_weight: UpTo100 = 1
    ignore_preferred_terms_of_existing_pods: bool = False


class NodeLabelRule(ExactSection):
    """One entry of a node selector term's `matchExpressions`."""

    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: list[str] = []

    @cached_property
    def model(self) -> Requirement:
        return requirement(self.key, self.operator, self.values)

    @model_validator(mode="after")
    def _is_valid(self) -> Self:
        check_syntax(Selector((self.model,)))
        return self


class NodeNameRule(ExactSection):
    """One entry of a node selector term's `matchFields`."""

    key: Literal["metadata.name"]
    operator: Literal["In", "NotIn"]
    values: list[str] = Field(min_length=1, max_length=1)


class NodeSelectorTerm(ExactSection):
    """Rules that a node must all meet."""

    match_expressions: list[NodeLabelRule] = []
    match_fields: list[NodeNameRule] = []

    @property
    def model(self) -> NodeTerm:
        names = tuple(requirement(each.key, each.operator, each.values) for each in self.match_fields)
        return NodeTerm(selector_of(each.model for each in self.match_expressions), names)


class RequiredNodes(ExactSection):
    """Terms of which a node must meet one."""

    node_selector_terms: list[NodeSelectorTerm] = []


class PreferredNodes(ExactSection):
    """A term that adds its weight to the nodes that meet it."""

    weight: NotNegative = 0
    preference: NodeSelectorTerm = NodeSelectorTerm.model_construct()


class AddedAffinity(ExactSection):
    """The node affinity that a profile adds to that of each pod."""

    required_during_scheduling_ignored_during_execution: RequiredNodes | None = None
    preferred_during_scheduling_ignored_during_execution: list[PreferredNodes] = []

    @property
    def choice(self) -> NodeChoice:
        if (required := self.required_during_scheduling_ignored_during_execution) is None:
            return NodeChoice()
        return NodeChoice(terms=tuple(each.model for each in required.node_selector_terms))

    @property
    def preferences(self) -> Preferences:
        preferred = self.preferred_during_scheduling_ignored_during_execution
        return tuple((each.weight, each.preference.model) for each in preferred if each.weight)


class NodeAffinityArgs(PluginArgs):
    """The arguments of NodeAffinity."""

    added_affinity: AddedAffinity = AddedAffinity.model_construct()


class VolumeBindingArgs(PluginArgs, Shaped):
    """The arguments of VolumeBinding."""

    bind_timeout_seconds: NotNegative = 600


class DynamicResourcesArgs(PluginArgs):
    """The arguments of DynamicResources. None of them bears on where a pod lands."""

    filter_timeout: Duration | None = None
    binding_timeout: Duration | None = None


class DefaultPreemptionArgs(PluginArgs):
    """The arguments of DefaultPreemption. None of them bears on where a pod lands."""

    min_candidate_nodes_percentage: UpTo100 = 10
    min_candidate_nodes_absolute: NotNegative = 100

    @model_validator(mode="after")
    def _allows_a_candidate(self) -> Self:
        if not (self.min_candidate_nodes_percentage or self.min_candidate_nodes_absolute):
            raise ValueError("minCandidateNodesPercentage and minCandidateNodesAbsolute cannot both be 0")
        return self


PLUGIN_ARGS: dict[str, type[PluginArgs]] = {
    RESOURCES: NodeResourcesFitArgs,
    BALANCE: NodeResourcesBalancedAllocationArgs,
    SPREAD: PodTopologySpreadArgs,
    POD_AFFINITY: InterPodAffinityArgs,
    NODE_AFFINITY: NodeAffinityArgs,
    VOLUME_BINDING: VolumeBindingArgs,
    DEVICES: DynamicResourcesArgs,
    "DefaultPreemption": DefaultPreemptionArgs,
}
