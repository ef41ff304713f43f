{{- include "descheduler.read" . }}
{{- if eq .Values.kind "CronJob" }}
{{- include "descheduler.noteComments" . }}
apiVersion: {{ .Values.cronJobApiVersion | default "batch/v1" }}
kind: CronJob
{{ include "descheduler.metadata" (dict "root" . "labels" .Values.cronJobLabels "annotations" .Values.cronJobAnnotations) }}
spec:
  concurrencyPolicy: Forbid
  schedule: {{ required "schedule is empty. Write one, or remove the key." .Values.schedule | quote }}
  suspend: {{ .Values.suspend | default false }}
  {{- /* A deadline of 0 is none, as in upstream's chart. */}}
  {{- with .Values.startingDeadlineSeconds }}
  startingDeadlineSeconds: {{ . }}
  {{- end }}
  {{- include "descheduler.copy" (list .Values "timeZone" "successfulJobsHistoryLimit" "failedJobsHistoryLimit") | indent 2 }}
  jobTemplate:
    metadata:
      labels: {{ .Values.jobLabels | default dict | toJson }}
      annotations: {{ .Values.jobAnnotations | default dict | toJson }}
    spec:
      {{- with .Values.activeDeadlineSeconds }}
      activeDeadlineSeconds: {{ . }}
      {{- end }}
      {{- include "descheduler.copy" (list .Values "ttlSecondsAfterFinished") | indent 6 }}
      template: {{- include "descheduler.pod" . | nindent 8 }}
{{- end }}
