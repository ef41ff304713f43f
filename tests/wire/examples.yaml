# Objects whose records `examples.py` writes out.
kind: Pod
apiVersion: v1
metadata:
  name: web-5d8-x
  namespace: examples
  uid: pod-uid
  creationTimestamp: "2030-01-01T00:00:00Z"
  deletionTimestamp: "2030-01-01T01:00:00Z"
  labels: {app: web, pod-template-hash: 5d8}
  annotations: {descheduler.alpha.kubernetes.io/evict: "false", example.com/unread: x}
  finalizers: [batch.kubernetes.io/job-tracking]
  ownerReferences:
  - {apiVersion: v1, kind: ConfigMap, name: other, uid: other-uid}
  - {apiVersion: apps/v1, kind: ReplicaSet, name: web-5d8, uid: set-uid, controller: true}
  managedFields:
  - {fieldsType: FieldsV1, fieldsV1: {"f:metadata": {"f:generateName": {}}, "f:spec": {"f:nodeName": {}}}}
spec:
  nodeName: a
  priority: -5
  priorityClassName: low
  preemptionPolicy: Never
  restartPolicy: OnFailure
  schedulerName: other
  schedulingGates: [{name: wait}]
  overhead: {cpu: 10m}
  nodeSelector: {pool: gpu}
  tolerations: [{key: gpu, operator: Equal, value: "yes", effect: NoSchedule}]
  resourceClaims: [{name: gpu, resourceClaimTemplateName: one-gpu}]
  initContainers:
  - {name: sidecar, image: "proxy:1", restartPolicy: Always, resources: {requests: {cpu: 100m, memory: 1Mi}}}
  containers:
  - name: app
    image: "web:1"
    resources: {requests: {cpu: "1"}}
    ports: [{containerPort: 80, hostPort: 8080, protocol: UDP, hostIP: 10.0.0.1}]
  volumes:
  - {name: data, persistentVolumeClaim: {claimName: data-0}}
  - {name: scratch, emptyDir: {}}
  - {name: own, ephemeral: {volumeClaimTemplate: {spec: {storageClassName: fast}}}}
  - {name: model, image: {reference: "model:1"}}
  - {name: disk, gcePersistentDisk: {pdName: disk-1}}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: NotIn, values: [b]}]}]
      preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 7, preference: {matchExpressions: [{key: ssd, operator: Exists}]}}
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
      - {topologyKey: zone, labelSelector: {matchLabels: {app: db}}, namespaceSelector: {}}
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
      - {topologyKey: host, labelSelector: {matchLabels: {app: web}}}
      preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 9, podAffinityTerm: {topologyKey: rack, namespaces: [shop]}}
  topologySpreadConstraints:
  - maxSkew: 2
    minDomains: 3
    topologyKey: zone
    whenUnsatisfiable: DoNotSchedule
    labelSelector: {}
    matchLabelKeys: [app]
    nodeAffinityPolicy: Ignore
    nodeTaintsPolicy: Honor
status:
  phase: Running
  reason: Odd
  qosClass: Burstable
  nominatedNodeName: b
  startTime: "2030-01-01T00:00:05Z"
  conditions: [{type: Ready, status: "True", reason: Fine, lastTransitionTime: "2030-01-01T00:00:09Z"}]
  containerStatuses:
  - {name: app, restartCount: 4, state: {waiting: {reason: CrashLoopBackOff}}, allocatedResources: {cpu: "2"}}
  initContainerStatuses: [{name: sidecar, state: {terminated: {reason: Error, exitCode: 3}}}]
  ephemeralContainerStatuses: [{name: debug, restartCount: 1}]
---
kind: Node
apiVersion: v1
metadata: {name: example, creationTimestamp: "2030-01-01T00:00:00Z", labels: {pool: gpu}}
spec:
  unschedulable: true
  taints: [{key: gpu, value: "yes", effect: NoExecute, timeAdded: "2030-01-01T00:00:01Z"}]
status:
  capacity: {cpu: "8"}
  allocatable: {cpu: 7500m, memory: 1Ki}
  conditions: [{type: Ready, status: Unknown, lastTransitionTime: "2030-01-01T00:00:02Z"}]
  images: [{names: ["web:1"], sizeBytes: 1000}]
---
kind: PodDisruptionBudget
apiVersion: policy/v1
metadata: {name: web, namespace: examples, generation: 2}
spec: {selector: {matchLabels: {app: web}}, maxUnavailable: 0%, unhealthyPodEvictionPolicy: AlwaysAllow}
status:
  observedGeneration: 1
  disruptionsAllowed: 1
  currentHealthy: 4
  desiredHealthy: 3
  expectedPods: 5
  disruptedPods: {web-0: "2030-01-01T00:00:00Z"}
---
kind: PersistentVolumeClaim
apiVersion: v1
metadata:
  name: data-0
  namespace: examples
  ownerReferences: [{apiVersion: v1, kind: Pod, name: web, uid: pod-uid, controller: true}]
spec: {accessModes: [ReadWriteOncePod], storageClassName: fast, volumeName: disk}
status: {phase: Lost}
---
kind: PersistentVolume
apiVersion: v1
metadata: {name: example, labels: {topology.kubernetes.io/zone: east__west}}
spec:
  accessModes: [ReadWriteMany]
  storageClassName: fast
  csi: {driver: disk.example.com, volumeHandle: disk-1}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: ssd, operator: Exists}]}]}}
status: {phase: Available}
---
kind: Deployment
apiVersion: apps/v1
metadata: {name: web, namespace: examples, uid: web-uid}
spec:
  replicas: 3
  minReadySeconds: 8
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1}}
  template: {spec: {priorityClassName: low, containers: [{name: app, resources: {limits: {cpu: "2"}}}]}}
status:
  replicas: 3
  updatedReplicas: 2
  conditions: [{type: ReplicaFailure, status: "True", reason: FailedCreate, message: over quota}]
---
kind: StatefulSet
apiVersion: apps/v1
metadata: {name: db, namespace: examples, uid: db-uid}
spec:
  replicas: 0
  podManagementPolicy: Parallel
  ordinals: {start: 2}
  updateStrategy: {type: OnDelete}
  template: {spec: {nodeName: a}}
status: {currentRevision: one, updateRevision: two}
---
kind: Job
apiVersion: batch/v1
metadata: {name: train, namespace: examples, uid: train-uid}
spec:
  parallelism: 9
  completions: 10
  backoffLimit: 20
  backoffLimitPerIndex: 0
  podFailurePolicy: {rules: [{action: FailIndex, onExitCodes: {operator: In, values: [137]}}]}
status: {succeeded: 2, failed: 3, failedIndexes: "1-2,7", uncountedTerminatedPods: {failed: [pod-uid]}}
