{{- include "descheduler.read" . }}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
{{ include "descheduler.metadata" (dict "root" . "name" (include "descheduler.serviceAccountName" .) "annotations" .Values.serviceAccount.annotations) }}
{{- include "descheduler.copy" (list .Values.serviceAccount "automountServiceAccountToken") }}
{{- end }}
