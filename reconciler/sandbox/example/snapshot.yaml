# node-a is tainted under two web pods, and cache-1 needs an SSD that node-b does not have.
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Namespace, metadata: {name: shop}}
- apiVersion: v1
  kind: Node
  metadata: {name: node-a, uid: node-a, labels: {kubernetes.io/hostname: node-a, disk: hdd}}
  spec: {taints: [{key: maintenance, effect: NoSchedule}]}
  status:
    allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Node
  metadata: {name: node-b, uid: node-b, labels: {kubernetes.io/hostname: node-b, disk: hdd}}
  spec: {}
  status:
    allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Node
  metadata: {name: node-c, uid: node-c, labels: {kubernetes.io/hostname: node-c, disk: ssd}}
  spec: {}
  status:
    allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Pod
  metadata:
    name: web-1
    namespace: shop
    uid: web-1
    creationTimestamp: "2025-01-01T00:00:00Z"
    labels: {app: web}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web, controller: true}]
  spec:
    nodeName: node-a
    containers: [{name: web, image: web, resources: {requests: {cpu: 500m}}}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: web-2
    namespace: shop
    uid: web-2
    creationTimestamp: "2025-01-01T00:00:00Z"
    labels: {app: web}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web, controller: true}]
  spec:
    nodeName: node-a
    containers: [{name: web, image: web, resources: {requests: {cpu: 500m}}}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: web-3
    namespace: shop
    uid: web-3
    creationTimestamp: "2025-01-01T00:00:00Z"
    labels: {app: web}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web, controller: true}]
  spec:
    nodeName: node-c
    containers: [{name: web, image: web, resources: {requests: {cpu: 500m}}}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: cache-1
    namespace: shop
    uid: cache-1
    creationTimestamp: "2025-01-01T00:00:00Z"
    labels: {app: cache}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: cache, uid: cache, controller: true}]
  spec:
    nodeName: node-b
    containers: [{name: cache, image: cache, resources: {requests: {cpu: 500m}}}]
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms: [{matchExpressions: [{key: disk, operator: In, values: [ssd]}]}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
