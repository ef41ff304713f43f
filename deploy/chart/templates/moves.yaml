{{- include "descheduler.read" . }}
{{- $_ := include "descheduler.webhookKeys" . }}
{{- $resources := include "descheduler.patched" . | fromJsonArray }}
{{- if and .Values.rbac.create $resources }}
{{- $name := print (include "descheduler.fullname" .) "-moves" }}
{{- include "descheduler.role" (dict "root" . "kind" "ClusterRole" "name" $name "namespace" "") }}
rules:
  - apiGroups: [""]
    resources: {{ toJson $resources }}
    verbs: [get, patch]
{{- range $resources }}
{{- include "descheduler.admissionPolicy" (dict "root" $ "name" $name "account" (include "descheduler.serviceAccountName" $) "resource" .) }}
{{- end }}
{{- end }}
