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

{{- define "descheduler.serviceAccount" -}}
{{- $fallback := .Values.serviceAccount.create | ternary (include "descheduler.fullname" .) "default" -}}
{{ .Values.serviceAccount.name | default $fallback }}
{{- end }}

{{- define "descheduler.selector" -}}
app.kubernetes.io/name: {{ include "descheduler.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes `root`, and optionally `name`, `namespace` ("" for none), `labels` and `annotations`. */}}
{{- define "descheduler.metadata" -}}
{{- $root := .root -}}
{{- $release := dict
  "app.kubernetes.io/version" $root.Chart.AppVersion
  "app.kubernetes.io/managed-by" $root.Release.Service
  "helm.sh/chart" (print $root.Chart.Name "-" $root.Chart.Version | replace "+" "_") -}}
{{- $selector := include "descheduler.selector" $root | fromYaml -}}
metadata:
  name: {{ .name | default (include "descheduler.fullname" $root) | quote }}
  {{- with hasKey . "namespace" | ternary .namespace (include "descheduler.namespace" $root) }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- merge $selector (.labels | default dict) ($root.Values.commonLabels | default dict) $release | toYaml | nindent 4 }}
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
