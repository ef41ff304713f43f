{{- include "descheduler.read" . }}
{{- if eq .Values.kind "Deployment" }}
{{- $dry := include "descheduler.isOn" (list . "dry-run") }}
{{- $elects := and (eq (include "descheduler.isOn" (list . "leader-elect")) "on") (not $dry) }}
{{- $replicas := kindIs "invalid" .Values.replicas | ternary ($elects | ternary 2 1) .Values.replicas | int }}
{{- if and (gt $replicas 1) (not $elects) (not $dry) }}
{{- fail "More than one replica needs leaderElection.enabled=true, or each of them would evict." }}
{{- end }}
{{- include "descheduler.noteComments" . }}
apiVersion: apps/v1
kind: Deployment
{{ include "descheduler.metadata" (dict "root" . "annotations" .Values.deploymentAnnotations) }}
spec:
  replicas: {{ $replicas }}
  {{- if not $elects }}
  # With no Lease, the old pod must be told to stop before the new one starts.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels: {{- include "descheduler.selectorLabels" . | nindent 6 }}
  template: {{- include "descheduler.pod" . | nindent 4 }}
{{- end }}
