{{- $budget := .Values.podDisruptionBudget | default dict }}
{{- if and (eq .Values.kind "Deployment") $budget.enabled }}
{{- $bound := include "descheduler.copy" (list $budget "minAvailable" "maxUnavailable") | fromYaml }}
{{- if gt (len $bound) 1 }}
{{- fail "Set only one of podDisruptionBudget.minAvailable and podDisruptionBudget.maxUnavailable." }}
{{- end }}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "descheduler.metadata" (dict "root" . "annotations" $budget.annotations) }}
spec:
  {{- $bound | default (dict "maxUnavailable" 1) | toYaml | nindent 2 }}
  {{- include "descheduler.copy" (list $budget "unhealthyPodEvictionPolicy") | indent 2 }}
  selector:
    matchLabels: {{- include "descheduler.selector" . | nindent 6 }}
{{- end }}
