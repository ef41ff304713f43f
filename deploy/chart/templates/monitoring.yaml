{{- if eq .Values.kind "Deployment" }}
{{- $namespace := include "descheduler.namespace" . }}
{{- $monitor := .Values.serviceMonitor }}
{{- $rule := .Values.prometheusRule }}

{{- if or .Values.service.enabled $monitor.enabled }}
---
apiVersion: v1
kind: Service
{{ include "descheduler.metadata" (dict "root" .) }}
spec:
  clusterIP: None
  # A replica that cannot sync is the one most worth scraping.
  publishNotReadyAddresses: true
  {{- include "descheduler.copy" (list .Values.service "ipFamilyPolicy" "ipFamilies") | indent 2 }}
  selector: {{- include "descheduler.selector" . | nindent 4 }}
  ports:
    - name: http-metrics
      port: {{ include "descheduler.port" . }}
{{- end }}

{{- if $monitor.enabled }}
---
apiVersion: {{ $monitor.apiVersion }}
kind: ServiceMonitor
{{ include "descheduler.metadata" (dict "root" . "namespace" ($monitor.namespace | default $namespace) "labels" $monitor.additionalLabels) }}
spec:
  namespaceSelector:
    matchNames: [{{ quote $namespace }}]
  selector:
    matchLabels: {{- include "descheduler.selector" . | nindent 6 }}
  endpoints:
    - port: http-metrics
      scheme: https
      {{- include "descheduler.copy" (list $monitor "interval" "honorLabels" "relabelings" "metricRelabelings") | indent 6 }}
      tlsConfig: {{- include "descheduler.copy" (list $monitor "insecureSkipVerify" "serverName") | indent 8 }}
{{- end }}

{{- if $rule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "descheduler.metadata" (dict "root" . "namespace" ($rule.namespace | default $namespace) "labels" $rule.additionalLabels) }}
spec:
  {{- /* The operator names the job after the Service. */}}
  {{- .Files.Get "files/alerts.yaml" | replace "job=\"descheduler\"" (printf "job=%q" (include "descheduler.fullname" .)) | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- end }}
