{{- with .Values.deschedulerPolicy }}
{{- $policy := deepCopy . }}
{{- $version := $.Values.deschedulerPolicyAPIVersion }}
{{- /* Helm has merged the default profiles in. They must never run in place of the user's strategies. */}}
{{- if ne (hasKey $policy "strategies") (eq $version "descheduler/v1alpha1") }}
{{- fail "deschedulerPolicy.strategies and deschedulerPolicyAPIVersion=descheduler/v1alpha1 go together." }}
{{- end }}
{{- if hasKey $policy "strategies" }}{{ $_ := unset $policy "profiles" }}{{ end }}
apiVersion: v1
kind: ConfigMap
{{ include "descheduler.metadata" (dict "root" $) }}
data:
  policy.yaml: |
    {{- merge $policy (dict "apiVersion" $version "kind" "DeschedulerPolicy") | toYaml | nindent 4 }}
{{- end }}
