{{- include "descheduler.read" . }}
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
  selector: {{- include "descheduler.selectorLabels" . | nindent 4 }}
  ports:
    - name: http-metrics
      port: {{ include "descheduler.port" . }}
{{- end }}

{{- if $monitor.enabled }}
---
apiVersion: {{ $monitor.apiVersion | default "monitoring.coreos.com/v1" }}
kind: ServiceMonitor
{{ include "descheduler.metadata" (dict "root" . "name" (print (include "descheduler.fullname" .) "-servicemonitor") "namespace" ($monitor.namespace | default .Release.Namespace) "labels" $monitor.additionalLabels) }}
spec:
  jobLabel: jobLabel
  namespaceSelector:
    matchNames: [{{ quote $namespace }}]
  selector:
    matchLabels: {{- include "descheduler.selectorLabels" . | nindent 6 }}
  endpoints:
    - port: http-metrics
      scheme: https
      honorLabels: {{ dig "honorLabels" true $monitor }}
      {{- include "descheduler.copy" (list $monitor "interval") | indent 6 }}
      {{- range $key := list "relabelings" "metricRelabelings" }}
      {{- with index $monitor $key }}
      {{ $key }}: {{- include "descheduler.rendered" (list $ (print "serviceMonitor." $key) .) | nindent 8 }}
      {{- end }}
      {{- end }}
      tlsConfig: {{ include "descheduler.copy" (list $monitor "insecureSkipVerify" "serverName") | fromYaml | toJson }}
{{- end }}

{{- if $rule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "descheduler.metadata" (dict "root" . "namespace" ($rule.namespace | default $namespace) "labels" $rule.additionalLabels) }}
spec:
  {{- /* The operator names the job after the Service's label jobLabel, or else after the Service. */}}
  {{- $job := (.Values.commonLabels).jobLabel | default (include "descheduler.fullname" .) }}
  {{- .Files.Get "files/alerts.yaml" | replace "job=\"descheduler\"" (printf "job=%q" $job) | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- end }}
