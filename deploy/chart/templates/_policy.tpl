{{/* Sets .Policy to what the ConfigMap holds, with its templates rendered. It is empty if the user supplies that. */}}
{{- define "descheduler.readPolicy" -}}
{{- $policy := dict -}}
{{- if .Values.deschedulerPolicy -}}
  {{- include "descheduler.refuseNearMisses" (list . "deschedulerPolicy" .Keys.restrictingPolicyKeys) -}}
  {{- $policy = include "descheduler.rendered" (list . "deschedulerPolicy" .Values.deschedulerPolicy) | fromYaml -}}
  {{- $version := .Values.deschedulerPolicyAPIVersion | default "descheduler/v1alpha2" -}}
  {{- if eq $version "descheduler/v1alpha1" -}}
    {{- if not (hasKey $policy "strategies") -}}
      {{- fail (print "deschedulerPolicyAPIVersion: descheduler/v1alpha1 needs deschedulerPolicy.strategies. " (include "descheduler.oldPolicySteps" .) " To run profiles instead, remove deschedulerPolicyAPIVersion.") -}}
    {{- end -}}
    {{- /* Helm has merged the default profiles in. They must never run in place of the user's strategies. */ -}}
    {{- $_ := unset $policy "profiles" -}}
    {{- include "descheduler.note" (list . "Only the strategies in your values run. Upstream's charts up to 0.29 merged default strategies in; this chart does not.") -}}
  {{- else if $policy.strategies -}}
    {{- fail (print "deschedulerPolicy.strategies is a v1alpha1 policy, and may be only a part of one. " (include "descheduler.oldPolicySteps" .) " If the printed policy is v1alpha2, its strategies have no effect: delete strategies from your values instead.") -}}
  {{- else -}}
    {{- $_ := unset $policy "strategies" -}}
  {{- end -}}
  {{- $_ := set $policy "apiVersion" ($policy.apiVersion | default $version) -}}
  {{- $_ = set $policy "kind" ($policy.kind | default "DeschedulerPolicy") -}}
{{- end -}}
{{- $_ := set . "Policy" $policy -}}
{{- end }}

{{- define "descheduler.oldPolicySteps" -}}
Upstream's charts up to 0.29 merged default strategies in, and this chart does not. Print the whole policy of the running release:

  kubectl -n {{ include "descheduler.namespace" . }} get configmap {{ include "descheduler.fullname" . }} -o jsonpath='{.data.policy\.yaml}'

Make that your deschedulerPolicy, and set deschedulerPolicyAPIVersion: descheduler/v1alpha1.
{{- end }}

{{/* Takes the root, a value's path and the value. Prints it as YAML, with the templates in it rendered. */}}
{{- define "descheduler.rendered" -}}
{{- /* fromYaml reports a failure under the key Error, so the value goes under another. */ -}}
{{- $read := tpl (toYaml (last .)) (first .) | nindent 2 | print "value:" | fromYaml -}}
{{- with $read.Error }}{{ fail (printf "%s is not YAML once its templates are rendered: %s" (index $ 1) .) }}{{ end -}}
{{ toYaml $read.value }}
{{- end }}
