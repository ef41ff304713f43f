"""Every field that we read of a built-in kind, with its number in protobuf and its name in JSON.

This is the only list of them. Both encodings are decoded by it, and a saved snapshot keeps what it names.
`compiler.py` explains the notation.
"""

from typing import Any

from reconciler.model.pods import PREFERRED, REQUIRED
from reconciler.wire.protobuf.compiler import Field, Schema, compile_messages, parse_schema, select_parts

_NAMED = "name=1! namespace=3 uid=5 resourceVersion=6"
_LABELS, _ANNOTATIONS = "labels=11:*TextEntry", "annotations=12:*Annotation"
_CREATED, _DELETED = "creationTimestamp=8:Time", "deletionTimestamp=9:Time"
_OWNERS = "ownerReferences=13:*OwnerReference"

_VALUES = {
    "Time": "seconds=1:int",
    "Quantity": "string=1",
    "IntOrString": "type=1:int intVal=2:int strVal=3",
    # A map is sent as a list of its entries.
    "TextEntry": "key=1 value=2",
    "Annotation": "key=1 value=2",
    "QuantityEntry": "key=1 value=2:Quantity",
    "TimeEntry": "key=1 value=2:Time",
    "Json": "raw=1:bytes",
    "Present": "",
    "Metadata": _NAMED,
    "OwnerReference": "kind=1! name=3! uid=4 apiVersion=5 controller=6:bool",
    "Selector": "matchLabels=1:*TextEntry matchExpressions=2:*Expression",
    "Expression": "key=1! operator=2! values=3:*string",
}
_ENVELOPES = {
    "Envelope": "raw=2:bytes",
    "Event": "type=1 object=2:Embedded",
    "Embedded": "raw=1:bytes",
    "ListMetadata": "resourceVersion=2 continue=3",
    "Status": "message=3 reason=4 details=5:StatusDetails code=6:int",
    "StatusDetails": "causes=4:*StatusCause retryAfterSeconds=5:int",
    "StatusCause": "reason=1",
}
# Each field of a pod belongs to a part, and the reader of a part is given nothing else. So pods whose parts
# have equal bytes can share what is read from them. POD_PARTS has the parts.
_PODS = {
    "Pod": "metadata=1:PodMetadata! spec=2:PodSpec! status=3:PodStatus",
    "PodMetadata": f"""
        name=1!@own namespace=3@own uid=5@own resourceVersion=6@own {_CREATED}@own {_DELETED}@own
        {_LABELS}@own {_ANNOTATIONS}@own {_OWNERS}@own@rare finalizers=14:*string@status
        managedFields=17:*PodManager@rare""",
    "PodManager": "fieldsV1=7:Json",
    "PodSpec": """
        volumes=1:*Volume containers=2:*Container restartPolicy=3@body
        nodeSelector=7:*TextEntry@nodes nodeName=10@own hostNetwork=11:bool@requests affinity=18:Affinity
        schedulerName=19@nodes initContainers=20:*Container tolerations=22:*Toleration@nodes
        priorityClassName=24@body priority=25:int@body preemptionPolicy=31@nodes
        overhead=32:*QuantityEntry@requests topologySpreadConstraints=33:*Spread@peers
        hostUsers=37:bool@requests schedulingGates=38:*Gate@nodes resourceClaims=39:*PodClaim@requests
        resources=40:Resources@requests workloadRef=42:WorkloadReference@body
        schedulingGroup=43:SchedulingGroup@body""",
    "Container": """
        name=1@requests image=2@body ports=6:*Port@requests resources=8:Resources@requests
        volumeMounts=9:*Mount@requests restartPolicy=24@requests
        restartPolicyRules=25:*RestartRule@requests""",
    "Affinity": """
        nodeAffinity=1:NodeAffinity@nodes podAffinity=2:PodAffinity@peers
        podAntiAffinity=3:PodAffinity@peers""",
    "PodStatus": """
        phase=1@status conditions=2:*PodCondition reason=4@status startTime=7:Time@own
        containerStatuses=8:*ContainerStatus qosClass=9@body initContainerStatuses=10:*ContainerStatus
        nominatedNodeName=11@status ephemeralContainerStatuses=13:*EphemeralStatus@status
        extendedResourceClaimStatus=18:ExtendedClaim@requests allocatedResources=19:*QuantityEntry@requests
        resources=20:Requests@requests""",
    "PodCondition": "type=1!@status status=2!@status lastTransitionTime=4:Time@own@rare reason=5@status",
    "ContainerStatus": """
        name=1@requests state=2:ContainerState@status restartCount=5:int@status
        allocatedResources=10:*QuantityEntry@requests resources=11:Requests@requests""",
    "EphemeralStatus": "state=2:ContainerState restartCount=5:int",
    "ContainerState": "waiting=1:Waiting terminated=3:Terminated",
    "Waiting": "reason=1",
    "Terminated": "exitCode=1:int reason=3",
    "ExtendedClaim": "requestMappings=1:*RequestMapping",
    "RequestMapping": "resourceName=2!",
    "Gate": "name=1",
    "PodClaim": "name=1 resourceClaimName=3 resourceClaimTemplateName=4",
    "WorkloadReference": "name=1 podGroup=2 podGroupReplicaKey=3",
    "SchedulingGroup": "podGroupName=1",
    "Mount": "bindMountOptions=8:*string",
    "RestartRule": "action=1",
    "Port": "hostPort=2:int containerPort=3:int protocol=4 hostIP=5",
    "Resources": "limits=1:*QuantityEntry requests=2:*QuantityEntry",
    "Requests": "requests=2:*QuantityEntry",
    "Volume": "name=1@rare source=2:VolumeSource@body@rare",
    "VolumeSource": """
        hostPath=1:Present emptyDir=2:EmptyDir gcePersistentDisk=3:GceDisk awsElasticBlockStore=4:DiskId
        iscsi=8:IscsiDisk persistentVolumeClaim=10:ClaimSource cinder=13:DiskId azureDisk=22:AzureDisk
        portworxVolume=24:DiskId ephemeral=29:EphemeralSource image=30:ImageSource""",
    "EmptyDir": "medium=1",
    "IscsiDisk": "iqn=2",
    "EphemeralSource": "volumeClaimTemplate=1:VolumeClaimTemplate",
    "VolumeClaimTemplate": "metadata=1:Annotated spec=2:Classed",
    "Annotated": _ANNOTATIONS,
    "Classed": "storageClassName=5",
    "ImageSource": "reference=1",
    "ClaimSource": "claimName=1!",
    "Toleration": "key=1 operator=2 value=3 effect=4",
    "NodeAffinity": f"{REQUIRED}=1:NodeSelector {PREFERRED}=2:*NodePreference",
    "NodeSelector": "nodeSelectorTerms=1:*NodeTerm",
    "NodeTerm": "matchExpressions=1:*Expression matchFields=2:*Expression",
    "NodePreference": "weight=1:int! preference=2:NodeTerm!",
    "PodAffinity": f"{REQUIRED}=1:*PodTerm {PREFERRED}=2:*PodPreference",
    "PodTerm": "labelSelector=1:Selector namespaces=2:*string topologyKey=3! namespaceSelector=4:Selector",
    "PodPreference": "weight=1:int! podAffinityTerm=2:PodTerm!",
    "Spread": """
        maxSkew=1:int! topologyKey=2! whenUnsatisfiable=3! labelSelector=4:Selector minDomains=5:int
        nodeAffinityPolicy=6 nodeTaintsPolicy=7 matchLabelKeys=8:*string""",
}
POD_PARTS = {
    "OwnPart": ["own"],  # These differ even between replicas.
    "StatusPart": ["status"],
    "RequestsPart": ["requests"],  # These say what the pod takes of its node.
    "NodesPart": ["nodes"],  # These say which nodes it can go to.
    "PeersPart": ["peers"],  # These say which pods it wants to be near or apart from.
    "NeedsPart": ["requests", "nodes", "peers"],
    "BodyPart": ["body", "requests", "nodes", "peers"],  # This is all that replicas have of their spec.
    "SharedPart": ["status", "body", "requests", "nodes", "peers"],
    "RarePart": ["rare"],  # These are read only of the few pods for which they matter.
}
_OBJECTS = {
    "Node": "metadata=1:NodeMetadata spec=2:NodeSpec status=3:NodeStatus",
    "NodeMetadata": f"{_NAMED} {_CREATED} {_LABELS} {_ANNOTATIONS}",
    "NodeSpec": "unschedulable=4:bool taints=5:*Taint",
    "Taint": "key=1! value=2 effect=3! timeAdded=4:Time",
    "NodeStatus": """
        capacity=1:*QuantityEntry allocatable=2:*QuantityEntry conditions=4:*NodeCondition images=8:*Image
        declaredFeatures=14:*string""",
    "NodeCondition": "type=1! status=2! lastTransitionTime=4:Time",
    "Image": "names=1:*string sizeBytes=2:int",
    "Namespace": "metadata=1:NamespaceMetadata",
    "NamespaceMetadata": f"{_NAMED} {_DELETED} {_LABELS} {_ANNOTATIONS} managedFields=17:*NamespaceManager",
    "NamespaceManager": "time=4:Time fieldsV1=7:Json",
    "PodDisruptionBudget": "metadata=1:BudgetMetadata spec=2:BudgetSpec status=3:BudgetStatus",
    "BudgetMetadata": f"{_NAMED} generation=7:int",
    "BudgetSpec": "selector=2:Selector maxUnavailable=3:IntOrString unhealthyPodEvictionPolicy=4",
    "BudgetStatus": """
        observedGeneration=1:int disruptedPods=2:*TimeEntry disruptionsAllowed=3:int currentHealthy=4:int
        desiredHealthy=5:int expectedPods=6:int conditions=7:*BudgetCondition""",
    "BudgetCondition": "type=1 status=2 reason=5",
    "Service": "metadata=1:Metadata spec=2:ServiceSpec",
    "ServiceSpec": "selector=2:*TextEntry",
    "PriorityClass": "metadata=1:Metadata value=2:int",
}
_STORAGE = {
    "PersistentVolumeClaim": "metadata=1:ClaimMetadata spec=2:ClaimSpec status=3:Phase",
    "ClaimMetadata": f"{_NAMED} {_DELETED} {_ANNOTATIONS} {_OWNERS}",
    "ClaimSpec": "accessModes=1:*string volumeName=3 storageClassName=5",
    "Phase": "phase=1",
    "PersistentVolume": "metadata=1:VolumeMetadata spec=2:VolumeSpec status=3:Phase",
    "VolumeMetadata": f"{_NAMED} {_LABELS} {_ANNOTATIONS}",
    "VolumeSpec": """
        source=2:PersistentVolumeSource accessModes=3:*string storageClassName=6
        nodeAffinity=9:VolumeAffinity""",
    "VolumeAffinity": "required=1:NodeSelector",
    "PersistentVolumeSource": """
        gcePersistentDisk=1:GceDisk awsElasticBlockStore=2:DiskId cinder=8:DiskId azureDisk=16:AzureDisk
        portworxVolume=18:DiskId csi=22:CsiDisk""",
    "GceDisk": "pdName=1",
    "DiskId": "volumeID=1",
    "AzureDisk": "diskURI=2",
    "CsiDisk": "driver=1 volumeHandle=2",
    "CSINode": "metadata=1:Metadata spec=2:CsiNodeSpec",
    "CsiNodeSpec": "drivers=1:*NodeDriver",
    "NodeDriver": "name=1! allocatable=4:AttachLimit",
    "AttachLimit": "count=1:int",
    "CSIDriver": "metadata=1:Metadata spec=2:CsiDriverSpec",
    "CsiDriverSpec": "storageCapacity=4:bool preventPodSchedulingIfMissing=11:bool",
    "VolumeAttachment": "metadata=1:Metadata spec=2:AttachmentSpec!",
    "AttachmentSpec": "attacher=1! source=2:AttachmentSource nodeName=3!",
    "AttachmentSource": "persistentVolumeName=1",
    "StorageClass": """
        metadata=1:ClassMetadata provisioner=2 volumeBindingMode=7 allowedTopologies=8:*TopologyTerm""",
    "ClassMetadata": f"{_NAMED} {_CREATED} {_ANNOTATIONS}",
    "TopologyTerm": "matchLabelExpressions=1:*TopologyLabel",
    "TopologyLabel": "key=1! values=2:*string",
}
_WORKLOADS = {
    "OwnerMetadata": f"{_NAMED} generation=7:int {_DELETED} {_OWNERS}",
    "Template": "metadata=1:TemplateMetadata spec=2:TemplateSpec",
    "TemplateMetadata": _LABELS,
    "TemplateSpec": """
        containers=2:*TemplateContainer initContainers=20:*TemplateContainer tolerations=22:*Toleration
        nodeName=10 priorityClassName=24 overhead=32:*QuantityEntry resourceClaims=39:*PodClaim
        resources=40:Resources""",
    "TemplateContainer": "resources=8:Resources restartPolicy=24",
    "Deployment": "metadata=1:OwnerMetadata spec=2:DeploymentSpec! status=3:DeploymentStatus",
    "DeploymentSpec": """
        replicas=1:int template=3:Template strategy=4:Strategy minReadySeconds=5:int paused=7:bool""",
    "Strategy": "type=1 rollingUpdate=2:RollingUpdate",
    "RollingUpdate": "maxSurge=2:IntOrString",
    "DeploymentStatus": "observedGeneration=1:int replicas=2:int updatedReplicas=3:int conditions=6:*Failure",
    "Failure": "type=1! status=2! reason=4 message=5",
    "ReplicaSet": "metadata=1:OwnerMetadata spec=2:ReplicaSetSpec!",
    "ReplicaSetSpec": "replicas=1:int template=3:Template",
    "StatefulSet": "metadata=1:OwnerMetadata spec=2:StatefulSetSpec! status=3:StatefulSetStatus",
    "StatefulSetSpec": """
        replicas=1:int template=3:Template podManagementPolicy=6 updateStrategy=7:UpdateStrategy
        ordinals=11:Ordinals""",
    "UpdateStrategy": "type=1",
    "Ordinals": "start=1:int",
    "StatefulSetStatus": "observedGeneration=1:int currentRevision=6 updateRevision=7",
    "DaemonSet": "metadata=1:OwnerMetadata spec=2:DaemonSetSpec! status=3:DaemonSetStatus",
    "DaemonSetSpec": "template=2:Template",
    "DaemonSetStatus": "desiredNumberScheduled=3:int",
    "Job": "metadata=1:OwnerMetadata spec=2:JobSpec! status=3:JobStatus",
    "JobSpec": """
        parallelism=1:int completions=2:int template=6:Template backoffLimit=7:int suspend=10:bool
        podFailurePolicy=11:FailurePolicy backoffLimitPerIndex=12:int""",
    "FailurePolicy": "rules=1:*FailureRule",
    "FailureRule": "action=1! onExitCodes=2:ExitCodes onPodConditions=3:*TypeAndStatus",
    "ExitCodes": "operator=2! values=3:*int",
    "JobStatus": """
        conditions=1:*TypeAndStatus succeeded=5:int failed=6:int uncountedTerminatedPods=8:Uncounted
        failedIndexes=10""",
    "TypeAndStatus": "type=1! status=2",
    "Uncounted": "failed=2:*string",
}

MAPS = "TextEntry", "Annotation", "QuantityEntry", "TimeEntry"
# JSON has the fields of these messages in the message that holds them.
INLINE = "VolumeSource", "PersistentVolumeSource"
SCHEMA = parse_schema(_VALUES | _ENVELOPES | _PODS | _OBJECTS | _STORAGE | _WORKLOADS)


def _pod_parts() -> Schema:
    parts: dict[str, list[Field]] = {"Times": [SCHEMA["Time"][0]._replace(repeats=True)]}
    for name, tags in POD_PARTS.items():
        parts |= select_parts(SCHEMA, "Pod", tags, name)

    def change(message: str, names: str, **changes: Any) -> None:
        parts[message] = [
            each._replace(**changes) if each.name in names.split() else each for each in parts[message]
        ]

    # These are left undecoded, so that they can be looked up by their bytes.
    change("OwnPart_metadata", "labels annotations ownerReferences", type="bytes")
    # Protobuf merges a field that is not meant to repeat. That gives the times of all conditions in one list.
    change("OwnPart_status", "conditions", repeats=False)
    change("OwnPart_status_conditions", "lastTransitionTime", type="Times")
    return parts


MESSAGES = compile_messages({**SCHEMA, **_pod_parts()})
