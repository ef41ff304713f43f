"""Profiles of kube-scheduler, each of which is given as it is to the scheduler and to our parser."""

import yaml

from reconciler.settings.schedulers import Scheduler

PROFILES = yaml.safe_load("""
default: {}

openshift-high-node-utilization:
  pluginConfig:
  - name: NodeResourcesFit
    args: {scoringStrategy: {type: MostAllocated}}
  plugins:
    score:
      disabled: [{name: NodeResourcesBalancedAllocation}]
      enabled: [{name: NodeResourcesFit, weight: 5}]

ratio:
  pluginConfig:
  - name: NodeResourcesFit
    args:
      scoringStrategy:
        type: RequestedToCapacityRatio
        resources:
        - {name: example.com/gpu, weight: 5}
        - {name: cpu, weight: 2}
        - {name: memory, weight: 1}
        - {name: pods, weight: 3}
        requestedToCapacityRatio:
          shape:
          - {utilization: 8, score: 0}
          - {utilization: 35, score: 10}
          - {utilization: 62, score: 3}
          - {utilization: 90, score: 4}

weights-and-arguments:
  plugins:
    multiPoint:
      enabled: [{name: PodTopologySpread, weight: 7}, {name: InterPodAffinity}]
    score:
      disabled: [{name: TaintToleration}]
      enabled: [{name: ImageLocality, weight: 900}, {name: NodeAffinity, weight: 4}]
  pluginConfig:
  - name: PodTopologySpread
    args:
      defaultingType: List
      defaultConstraints:
      - {topologyKey: rack, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, nodeTaintsPolicy: Honor}
      - {topologyKey: kubernetes.io/hostname, maxSkew: 2, whenUnsatisfiable: ScheduleAnyway}
      - topologyKey: topology.kubernetes.io/zone
        maxSkew: 4
        whenUnsatisfiable: ScheduleAnyway
        nodeAffinityPolicy: Ignore
  - name: InterPodAffinity
    args: {hardPodAffinityWeight: 60}
  - name: NodeAffinity
    args:
      addedAffinity:
        preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 30, preference: {matchExpressions: [{key: disk, operator: In, values: [ssd]}]}}
        - {weight: 5, preference: {matchFields: [{key: metadata.name, operator: NotIn, values: [node-3]}]}}
  - name: NodeResourcesFit
    args:
      scoringStrategy:
        type: LeastAllocated
        resources:
        - {name: cpu, weight: 3}
        - {name: ephemeral-storage, weight: 2}
        - {name: example.com/gpu, weight: 4}

balance-of-three:
  pluginConfig:
  - name: NodeResourcesBalancedAllocation
    args: {resources: [{name: cpu}, {name: memory}, {name: example.com/gpu}]}
  - name: InterPodAffinity
    args: {ignorePreferredTermsOfExistingPods: true, hardPodAffinityWeight: 0}
  - name: PodTopologySpread
    args: {defaultingType: List}

packing-with-storage:
  pluginConfig:
  - name: NodeResourcesBalancedAllocation
    args: {resources: [{name: ephemeral-storage}, {name: example.com/gpu}, {name: memory}, {name: cpu}]}
  - name: NodeResourcesFit
    args:
      scoringStrategy:
        type: MostAllocated
        resources: [{name: memory, weight: 3}, {name: ephemeral-storage}, {name: example.com/gpu, weight: 2}]
""")
OPENSHIFT = PROFILES["openshift-high-node-utilization"]


def model_of(profile):
    return Scheduler.model_validate({"name": "any", "profile": profile}).model
