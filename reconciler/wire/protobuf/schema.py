"""The fields that we read, with their numbers in the Kubernetes API and their names in its JSON.

A field that a reader starts to read must be added here, as in `fields.py`.
"""

from reconciler.model.pods import PREFERRED, REQUIRED
from reconciler.wire.protobuf.compiler import compile_messages

_VALUES = {
    "Time": "seconds=1:int",
    "Quantity": "string=1",
    "IntOrString": "type=1:int intVal=2:int strVal=3",
    # A map is sent as a list of its entries.
    "TextEntry": "key=1 value=2",
    "QuantityEntry": "key=1 value=2:Quantity",
    "TimeEntry": "key=1 value=2:Time",
    "Json": "raw=1:bytes",
    "Present": "",
    "Named": "name=1",
    "Metadata": """
        name=1 namespace=3 uid=5 resourceVersion=6 generation=7:int creationTimestamp=8:Time
        deletionTimestamp=9:Time labels=11:*TextEntry annotations=12:*TextEntry
        ownerReferences=13:*OwnerReference finalizers=14:*string""",
    "OwnerReference": "kind=1 name=3 uid=4 apiVersion=5 controller=6:bool",
    "Selector": "matchLabels=1:*TextEntry matchExpressions=2:*Expression",
    "Expression": "key=1 operator=2 values=3:*string",
    "Condition": "type=1 status=2 lastTransitionTime=4:Time reason=5",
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
_PODS = {
    "Pod": "metadata=1:ManagedMetadata spec=2:PodSpec status=3:PodStatus",
    "PodSpec": """
        volumes=1:*Volume containers=2:*Container restartPolicy=3 nodeSelector=7:*TextEntry nodeName=10
        hostNetwork=11:bool affinity=18:Affinity schedulerName=19 initContainers=20:*Container
        tolerations=22:*Toleration priorityClassName=24 priority=25:int preemptionPolicy=31
        overhead=32:*QuantityEntry topologySpreadConstraints=33:*Spread schedulingGates=38:*Named
        resourceClaims=39:*PodClaim resources=40:Resources workloadRef=42:WorkloadReference
        schedulingGroup=43:SchedulingGroup hostUsers=37:bool""",
    "PodClaim": "name=1 resourceClaimName=3 resourceClaimTemplateName=4",
    "WorkloadReference": "name=1 podGroup=2 podGroupReplicaKey=3",
    "SchedulingGroup": "podGroupName=1",
    "Container": """
        name=1 image=2 ports=6:*Port resources=8:Resources volumeMounts=9:*Mount restartPolicy=24
        restartPolicyRules=25:*RestartRule""",
    "Mount": "bindMountOptions=8:*string",
    "RestartRule": "action=1",
    "Port": "hostPort=2:int containerPort=3:int protocol=4 hostIP=5",
    "Resources": "limits=1:*QuantityEntry requests=2:*QuantityEntry",
    "Volume": "name=1 source=2:VolumeSource",
    "VolumeSource": """
        hostPath=1:Present emptyDir=2:Present gcePersistentDisk=3:GceDisk awsElasticBlockStore=4:DiskId
        iscsi=8:IscsiDisk persistentVolumeClaim=10:ClaimSource cinder=13:DiskId azureDisk=22:AzureDisk
        portworxVolume=24:DiskId ephemeral=29:EphemeralSource image=30:ImageSource""",
    "IscsiDisk": "iqn=2",
    "EphemeralSource": "volumeClaimTemplate=1:VolumeClaimTemplate",
    "VolumeClaimTemplate": "metadata=1:Annotated spec=2:Classed",
    "Annotated": "annotations=12:*TextEntry",
    "Classed": "storageClassName=5",
    "ImageSource": "reference=1",
    "ClaimSource": "claimName=1",
    "Toleration": "key=1 operator=2 value=3 effect=4",
    "Affinity": "nodeAffinity=1:NodeAffinity podAffinity=2:PodAffinity podAntiAffinity=3:PodAffinity",
    "NodeAffinity": f"{REQUIRED}=1:NodeSelector {PREFERRED}=2:*NodePreference",
    "NodeSelector": "nodeSelectorTerms=1:*NodeTerm",
    "NodeTerm": "matchExpressions=1:*Expression matchFields=2:*Expression",
    "NodePreference": "weight=1:int preference=2:NodeTerm",
    "PodAffinity": f"{REQUIRED}=1:*PodTerm {PREFERRED}=2:*PodPreference",
    "PodTerm": "labelSelector=1:Selector namespaces=2:*string topologyKey=3 namespaceSelector=4:Selector",
    "PodPreference": "weight=1:int podAffinityTerm=2:PodTerm",
    "Spread": """
        maxSkew=1:int topologyKey=2 whenUnsatisfiable=3 labelSelector=4:Selector minDomains=5:int
        nodeAffinityPolicy=6 nodeTaintsPolicy=7 matchLabelKeys=8:*string""",
    "PodStatus": """
        phase=1 conditions=2:*Condition reason=4 startTime=7:Time containerStatuses=8:*ContainerStatus
        qosClass=9 initContainerStatuses=10:*ContainerStatus nominatedNodeName=11
        ephemeralContainerStatuses=13:*ContainerStatus extendedResourceClaimStatus=18:ExtendedClaim
        allocatedResources=19:*QuantityEntry resources=20:Resources""",
    "ContainerStatus": """
        name=1 state=2:ContainerState restartCount=5:int allocatedResources=10:*QuantityEntry
        resources=11:Resources""",
    "ContainerState": "waiting=1:Waiting terminated=3:Terminated",
    "Waiting": "reason=1",
    "Terminated": "exitCode=1:int reason=3",
    "ExtendedClaim": "requestMappings=1:*RequestMapping",
    "RequestMapping": "resourceName=2",
}
_OBJECTS = {
    "Node": "metadata=1:Metadata spec=2:NodeSpec status=3:NodeStatus",
    "NodeSpec": "unschedulable=4:bool taints=5:*Taint",
    "Taint": "key=1 value=2 effect=3 timeAdded=4:Time",
    "NodeStatus": """
        capacity=1:*QuantityEntry allocatable=2:*QuantityEntry conditions=4:*Condition images=8:*Image
        declaredFeatures=14:*string""",
    "Image": "names=1:*string sizeBytes=2:int",
    "Namespace": "metadata=1:ManagedMetadata",
    "ManagedMetadata": f"{_VALUES['Metadata']} managedFields=17:*ManagedFields",
    "ManagedFields": "time=4:Time fieldsV1=7:Json",
    "PodDisruptionBudget": "metadata=1:Metadata spec=2:BudgetSpec status=3:BudgetStatus",
    "BudgetSpec": "selector=2:Selector maxUnavailable=3:IntOrString unhealthyPodEvictionPolicy=4",
    "BudgetStatus": """
        observedGeneration=1:int disruptedPods=2:*TimeEntry disruptionsAllowed=3:int currentHealthy=4:int
        desiredHealthy=5:int expectedPods=6:int""",
    "Service": "metadata=1:Metadata spec=2:ServiceSpec",
    "ServiceSpec": "selector=2:*TextEntry",
    "PersistentVolumeClaim": "metadata=1:Metadata spec=2:ClaimSpec status=3:Phase",
    "Phase": "phase=1",
    "ClaimSpec": "accessModes=1:*string volumeName=3 storageClassName=5",
    "PersistentVolume": "metadata=1:Metadata spec=2:VolumeSpec status=3:Phase",
    "VolumeSpec": """
        source=2:PersistentVolumeSource accessModes=3:*string storageClassName=6
        nodeAffinity=9:VolumeAffinity""",
    "VolumeAffinity": "required=1:NodeSelector",
    "PriorityClass": "metadata=1:Metadata value=2:int",
}
_STORAGE = {
    "PersistentVolumeSource": """
        gcePersistentDisk=1:GceDisk awsElasticBlockStore=2:DiskId cinder=8:DiskId azureDisk=16:AzureDisk
        portworxVolume=18:DiskId csi=22:CsiDisk""",
    "GceDisk": "pdName=1",
    "DiskId": "volumeID=1",
    "AzureDisk": "diskURI=2",
    "CsiDisk": "driver=1 volumeHandle=2",
    "CSINode": "metadata=1:Metadata spec=2:CsiNodeSpec",
    "CsiNodeSpec": "drivers=1:*NodeDriver",
    "NodeDriver": "name=1 allocatable=4:AttachLimit",
    "AttachLimit": "count=1:int",
    "CSIDriver": "metadata=1:Metadata spec=2:CsiDriverSpec",
    "CsiDriverSpec": "storageCapacity=4:bool preventPodSchedulingIfMissing=11:bool",
    "VolumeAttachment": "metadata=1:Metadata spec=2:AttachmentSpec",
    "AttachmentSpec": "attacher=1 source=2:AttachmentSource nodeName=3",
    "AttachmentSource": "persistentVolumeName=1",
    "StorageClass": "metadata=1:Metadata provisioner=2 volumeBindingMode=7 allowedTopologies=8:*TopologyTerm",
    "TopologyTerm": "matchLabelExpressions=1:*TopologyLabel",
    "TopologyLabel": "key=1 values=2:*string",
}
_WORKLOADS = {
    "Template": "metadata=1:TemplateMetadata spec=2:TemplateSpec",
    "TemplateMetadata": "labels=11:*TextEntry",
    "TemplateSpec": """
        containers=2:*TemplateContainer initContainers=20:*TemplateContainer tolerations=22:*Toleration
        nodeName=10 priorityClassName=24 overhead=32:*QuantityEntry resourceClaims=39:*PodClaim
        resources=40:Resources""",
    "TemplateContainer": "resources=8:Resources restartPolicy=24",
    "Deployment": "metadata=1:Metadata spec=2:DeploymentSpec status=3:DeploymentStatus",
    "DeploymentSpec": """
        replicas=1:int template=3:Template strategy=4:Strategy minReadySeconds=5:int paused=7:bool""",
    "Strategy": "type=1 rollingUpdate=2:RollingUpdate",
    "RollingUpdate": "maxSurge=2:IntOrString",
    "DeploymentStatus": "observedGeneration=1:int replicas=2:int updatedReplicas=3:int conditions=6:*Failure",
    "Failure": "type=1 status=2 reason=4 message=5",
    "ReplicaSet": "metadata=1:Metadata spec=2:ReplicaSetSpec",
    "ReplicaSetSpec": "replicas=1:int template=3:Template",
    "StatefulSet": "metadata=1:Metadata spec=2:StatefulSetSpec status=3:StatefulSetStatus",
    "StatefulSetSpec": """
        replicas=1:int template=3:Template podManagementPolicy=6 updateStrategy=7:UpdateStrategy
        ordinals=11:Ordinals""",
    "UpdateStrategy": "type=1",
    "Ordinals": "start=1:int",
    "StatefulSetStatus": "observedGeneration=1:int currentRevision=6 updateRevision=7",
    "DaemonSet": "metadata=1:Metadata spec=2:DaemonSetSpec status=3:DaemonSetStatus",
    "DaemonSetSpec": "template=2:Template",
    "DaemonSetStatus": "desiredNumberScheduled=3:int",
    "Job": "metadata=1:Metadata spec=2:JobSpec status=3:JobStatus",
    "JobSpec": """
        parallelism=1:int completions=2:int template=6:Template backoffLimit=7:int suspend=10:bool
        podFailurePolicy=11:FailurePolicy backoffLimitPerIndex=12:int""",
    "FailurePolicy": "rules=1:*FailureRule",
    "FailureRule": "action=1 onExitCodes=2:ExitCodes onPodConditions=3:*TypeAndStatus",
    "ExitCodes": "operator=2 values=3:*int",
    "JobStatus": """
        conditions=1:*TypeAndStatus succeeded=5:int failed=6:int uncountedTerminatedPods=8:Uncounted
        failedIndexes=10""",
    "TypeAndStatus": "type=1 status=2",
    "Uncounted": "failed=2:*string",
}

# JSON has the fields of these messages in the message that holds them.
INLINE = "VolumeSource", "PersistentVolumeSource"
DECLARED = _VALUES | _ENVELOPES | _PODS | _OBJECTS | _STORAGE | _WORKLOADS
MESSAGES = compile_messages(DECLARED)
