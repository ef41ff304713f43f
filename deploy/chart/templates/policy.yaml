{{- include "descheduler.read" . }}
{{- with .Policy }}
apiVersion: v1
kind: ConfigMap
{{ include "descheduler.metadata" (dict "root" $) }}
data:
  policy.yaml: |
    {{- toYaml . | nindent 4 }}
{{- end }}
