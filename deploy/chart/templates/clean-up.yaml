{{- /*
Runs `reconciler clean-up` once the controller has lost a permission to patch: after an uninstall, and after an
upgrade that takes one away. Any earlier, and the controller could begin another move. By then
the release's account may be gone, so the hook has its own.

That account may not evict. An admission policy sees the Eviction and not its pod, so it could not tell a released
pod from any other. The Job has no deadline, since one that stopped it would leave pods released.
*/}}
{{- include "descheduler.read" . }}
{{- if .Values.rbac.create }}
{{- $fullname := include "descheduler.fullname" . }}
{{- $resources := include "descheduler.patched" . | fromJsonArray }}
{{- $events := empty $resources | ternary list (list "post-delete") }}
{{- if .Release.IsUpgrade }}
  {{- range (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" (print $fullname "-moves")).rules }}
    {{- range .resources }}
      {{- if not (has . $resources) }}{{ $events = append $events "post-upgrade" }}{{ end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if $events }}
{{- $name := print (trunc 54 $fullname | trimSuffix "-") "-clean-up" }}
{{- $hook := dict "helm.sh/hook" (uniq $events | join ",") "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $flags := include "descheduler.flags" . | fromYaml }}
{{- range list "nodes" "pods" }}
{{- include "descheduler.admissionPolicy" (dict "root" $ "name" $name "account" $name "resource" . "annotations" (merge (dict "helm.sh/hook-weight" "-1") $hook)) }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "descheduler.metadata" (dict "root" . "name" $name "annotations" $hook) }}
{{- include "descheduler.role" (dict "root" . "kind" "ClusterRole" "name" $name "namespace" "" "account" $name "annotations" $hook) }}
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [get, list, patch]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [list]
---
apiVersion: batch/v1
kind: Job
{{ include "descheduler.metadata" (dict "root" . "name" $name "annotations" (merge (dict "helm.sh/hook-weight" "1") $hook)) }}
spec:
  backoffLimit: 3
  template:
    metadata:
      labels: {{- merge (dict "app.kubernetes.io/name" $name) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ quote $name }}
      restartPolicy: Never
      {{- with .Values.podSecurityContext }}
      securityContext: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- include "descheduler.copy" (list .Values "priorityClassName" "imagePullSecrets" "dnsConfig" "nodeSelector" "tolerations") | indent 6 }}
      containers:
        - name: clean-up
          image: {{ include "descheduler.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy | default "IfNotPresent" }}
          command: [/bin/reconciler]
          args:
            - clean-up
            - {{ printf "--installation=%s/%s" (index $flags "leader-elect-resource-namespace") (index $flags "leader-elect-resource-name") | quote }}
          {{- include "descheduler.copy" (list .Values "resources" "securityContext") | indent 10 }}
{{- end }}
{{- end }}
