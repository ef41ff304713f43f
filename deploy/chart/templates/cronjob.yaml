{{- if eq .Values.kind "CronJob" }}
apiVersion: {{ .Values.cronJobApiVersion }}
kind: CronJob
{{ include "descheduler.metadata" (dict "root" . "labels" .Values.cronJobLabels "annotations" .Values.cronJobAnnotations) }}
spec:
  concurrencyPolicy: Forbid
  {{- include "descheduler.copy" (list .Values "schedule" "timeZone" "suspend" "startingDeadlineSeconds" "successfulJobsHistoryLimit" "failedJobsHistoryLimit") | indent 2 }}
  jobTemplate:
    metadata:
      labels: {{ .Values.jobLabels | default dict | toJson }}
      annotations: {{ .Values.jobAnnotations | default dict | toJson }}
    spec:
      {{- include "descheduler.copy" (list .Values "activeDeadlineSeconds" "ttlSecondsAfterFinished") | indent 6 }}
      template: {{- include "descheduler.pod" . | nindent 8 }}
{{- end }}
