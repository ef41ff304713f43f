{{- include "descheduler.read" . }}
{{- $budget := .Values.podDisruptionBudget }}
{{- if and (eq .Values.kind "Deployment") $budget.enabled }}
{{- $bound := include "descheduler.copy" (list $budget "minAvailable" "maxUnavailable") | fromYaml }}
{{- /* In upstream's chart, 0 is a way to drop one of the two. */}}
{{- range $key, $value := $bound }}{{ if and (not $value) (gt (len $bound) 1) }}{{ $_ := unset $bound $key }}{{ end }}{{ end }}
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
    matchLabels: {{- include "descheduler.selectorLabels" . | nindent 6 }}
{{- end }}
