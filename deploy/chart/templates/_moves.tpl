{{/* The kinds that the policy's moves patch, as a JSON list of "nodes" and "pods". */}}
{{- define "descheduler.patched" -}}
{{- $resources := dict "steer" "nodes" "surge" "pods" -}}
{{- $found := list -}}
{{- range .Values.rbac.moves -}}
  {{- $found = get $resources (toString .) | required (printf "rbac.moves takes steer and surge, not %s." (toJson .)) | append $found -}}
{{- end -}}
{{- $sections := include "descheduler.isOn" (list . "dry-run") | empty | ternary (prepend (.Policy.profiles | default list) .Policy) list -}}
{{- range $section := $sections -}}
  {{- if and (kindIs "map" $section) (kindIs "map" $section.moves) (not $section.dryRun) -}}
    {{- range $method, $resource := $resources -}}
      {{- if eq (toJson (index $section.moves $method)) "true" }}{{ $found = append $found $resource }}{{ end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{ $found | uniq | sortAlpha | toJson }}
{{- end }}

{{/*
Takes `root`, `name`, `account`, `resource` and optionally `annotations`. Prints the admission policy that
confines the account's patches of nodes or of pods, and its binding.

The rules compare whole objects both ways, so that they cover the fields of later Kubernetes versions too.
*/}}
{{- define "descheduler.admissionPolicy" }}
{{- $metadata := dict "root" .root "name" (print .name "-" .resource) "namespace" "" "annotations" .annotations }}
{{- $user := printf "system:serviceaccount:%s:%s" (include "descheduler.namespace" .root) .account }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "descheduler.metadata" $metadata }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [{{ .resource }}]}
  matchConditions:
    - name: by-the-descheduler
      expression: {{ printf "request.userInfo.username == %q" $user | quote }}
  variables:
    - name: pairs
      expression: "[[dyn(object), dyn(oldObject)], [dyn(oldObject), dyn(object)]]"
    - name: record
      expression: "'reconciler.descheduler.io/move'"
    {{- if eq .resource "nodes" }}
    - name: ourTaint
      expression: "{'key': 'reconciler.descheduler.io/avoid', 'effect': 'PreferNoSchedule'}"
    - name: ownFields
      expression: "{'metadata': ['managedFields', 'annotations'], 'spec': ['taints']}"
    {{- else }}
    - name: hash
      expression: "'pod-template-hash'"
    - name: releasedFrom
      expression: "'reconciler.descheduler.io/released-from'"
    - name: ownFields
      expression: "{'metadata': ['managedFields', 'annotations', 'labels', 'ownerReferences'], 'spec': ['']}"
    {{- end }}
  validations:
    - message: The descheduler may not change that field.
      expression: >-
        variables.pairs.all(p, ['metadata', 'spec'].all(part, p[0][?part].orValue({}).all(f,
          f in variables.ownFields[part] || p[0][part][?f] == p[1][?part][?f])))
    - message: The descheduler may change no annotation but its own.
      expression: >-
        variables.pairs.all(p, p[0].metadata.?annotations.orValue({}).all(k,
          k == variables.record || p[0].metadata.annotations[?k] == p[1].metadata.?annotations[?k]))
    {{- if eq .resource "nodes" }}
    - message: The descheduler may change no taint but its own soft one.
      expression: >-
        variables.pairs.all(p,
          p[0].spec.?taints.orValue([]).filter(t, t != variables.ourTaint) ==
          p[1].spec.?taints.orValue([]).filter(t, t.key != variables.ourTaint.key || t.effect != variables.ourTaint.effect))
    {{- else }}
    - message: The descheduler may only move the value of pod-template-hash to its own label, and back.
      expression: >-
        variables.pairs.all(p, has(p[0].metadata.labels) &&
          p[0].metadata.labels.all(k, k in [variables.hash, variables.releasedFrom] ||
            p[0].metadata.labels[?k] == p[1].metadata.?labels[?k]) &&
          p[0].metadata.labels[?variables.hash].or(p[0].metadata.labels[?variables.releasedFrom]) ==
          p[1].metadata.?labels[?variables.hash].or(p[1].metadata.?labels[?variables.releasedFrom])) &&
        (variables.hash in object.metadata.labels) != (variables.releasedFrom in object.metadata.labels)
    - message: The descheduler may only release a pod from its one ReplicaSet, and put it back.
      expression: >-
        variables.pairs.all(p, p[0].metadata.?ownerReferences.orValue([]).size() == 1) &&
        variables.pairs.all(p, p[0].metadata.ownerReferences[0].kind == 'ReplicaSet' &&
          p[0].metadata.ownerReferences[0].all(f, f == 'controller' ||
            p[0].metadata.ownerReferences[0][?f] == p[1].metadata.ownerReferences[0][?f])) &&
        object.metadata.ownerReferences[0].?controller.orValue(false) == (variables.hash in object.metadata.labels)
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "descheduler.metadata" $metadata }}
spec:
  policyName: {{ quote $metadata.name }}
  validationActions: [Deny]
{{- end }}
