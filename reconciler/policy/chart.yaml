# What `check` knows of the Helm chart. A test holds it equal to deploy/chart.
deschedulerPolicy:
  profiles:
    - name: default
      plugins:
        deschedule:
          enabled:
            - RemovePodsHavingTooManyRestarts
            - RemovePodsViolatingNodeTaints
            - RemovePodsViolatingNodeAffinity
            - RemovePodsViolatingInterPodAntiAffinity
        balance:
          enabled:
            - RemoveDuplicates
            - RemovePodsViolatingTopologySpreadConstraint
            - LowNodeUtilization
      pluginConfig:
        - name: DefaultEvictor
          args:
            podProtections: {defaultDisabled: [PodsWithLocalStorage], extraEnabled: [PodsWithPVC]}
        - name: RemovePodsHavingTooManyRestarts
          args: {podRestartThreshold: 100, includingInitContainers: true}
        - name: RemovePodsViolatingNodeTaints
        - name: RemovePodsViolatingNodeAffinity
          args: {nodeAffinityType: [requiredDuringSchedulingIgnoredDuringExecution]}
        - name: RemovePodsViolatingInterPodAntiAffinity
        - name: RemoveDuplicates
        - name: RemovePodsViolatingTopologySpreadConstraint
        - name: LowNodeUtilization
          args:
            thresholds: {cpu: 20, memory: 20, pods: 20}
            targetThresholds: {cpu: 50, memory: 50, pods: 50}
keys: [kind, image, imagePullSecrets, deschedulerPolicyAPIVersion, deschedulerPolicy, command, cmdOptions,
  deschedulingInterval, replicas, leaderElection, podDisruptionBudget, deploymentAnnotations,
  schedule, suspend, timeZone, startingDeadlineSeconds, activeDeadlineSeconds,
  ttlSecondsAfterFinished, successfulJobsHistoryLimit, failedJobsHistoryLimit, cronJobApiVersion,
  cronJobAnnotations, cronJobLabels, jobAnnotations, jobLabels, resources, priorityClassName,
  podSecurityContext, securityContext, ports, livenessProbe, readinessProbe,
  topologySpreadConstraints, affinity, nodeSelector, tolerations, dnsConfig, initContainers,
  podAnnotations, podLabels, automountServiceAccountToken, extraServiceAccountVolumes,
  extraServiceAccountVolumeMounts, nameOverride, fullnameOverride, namespaceOverride, commonLabels,
  serviceAccount, rbac, service, serviceMonitor, prometheusRule, enabled, global]
policyKeys: [profiles, strategies, maxNoOfPodsToEvictPerNode, maxNoOfPodsToEvictPerNamespace,
  maxNoOfPodsToEvictTotal, paused]
