{{/* Values call the templates down to descheduler.labels by upstream's names, so those must stay. */}}
{{- define "descheduler.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "descheduler.fullname" -}}
{{- $name := .Values.nameOverride | default .Chart.Name -}}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (print .Release.Name "-" $name) -}}
{{ .Values.fullnameOverride | default $joined | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "descheduler.namespace" -}}
{{ .Values.namespaceOverride | default .Release.Namespace }}
{{- end }}

{{- define "descheduler.serviceAccountName" -}}
{{- $fallback := empty (.Values.serviceAccount).create | ternary "default" (include "descheduler.fullname" .) -}}
{{ (.Values.serviceAccount).name | default $fallback }}
{{- end }}

{{- define "descheduler.selectorLabels" -}}
app.kubernetes.io/name: {{ include "descheduler.name" . | toYaml }}
app.kubernetes.io/instance: {{ toYaml .Release.Name }}
{{- end }}

{{- define "descheduler.chart" -}}
{{ print .Chart.Name "-" .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "descheduler.labels" -}}
{{- $release := dict
  "app.kubernetes.io/version" .Chart.AppVersion
  "app.kubernetes.io/managed-by" .Release.Service
  "helm.sh/chart" (include "descheduler.chart" .) -}}
{{ merge (include "descheduler.selectorLabels" . | fromYaml) (.Values.commonLabels | default dict) $release | toYaml }}
{{- end }}

{{/* Takes `root`, and optionally `name`, `namespace` ("" for none), `labels` and `annotations`. */}}
{{- define "descheduler.metadata" -}}
{{- $root := .root -}}
{{- $selector := include "descheduler.selectorLabels" $root | fromYaml -}}
metadata:
  name: {{ .name | default (include "descheduler.fullname" $root) | quote }}
  {{- with hasKey . "namespace" | ternary .namespace (include "descheduler.namespace" $root) }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- merge $selector (.labels | default dict) (include "descheduler.labels" $root | fromYaml) | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* Takes a map and then keys. Prints those that are set; false and 0 count as set. */}}
{{- define "descheduler.copy" -}}
{{- $from := first . -}}
{{- range $key := rest . }}
{{- $value := index $from $key }}
{{- if not (has (toJson $value) (list "null" "\"\"" "[]" "{}")) }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}
