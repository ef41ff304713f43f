{{/*
Takes `root`, a section's `values`, its `known` keys, its `path`, and a `key` that is not known.
Fails if ignoring the key could evict more pods, and otherwise adds a note.
*/}}
{{- define "descheduler.unknownKey" -}}
{{- $root := .root }}{{ $keys := $root.Keys }}{{ $value := index .values .key }}{{ $path := print .path .key -}}
{{- $monitor := kindIs "map" $root.Values.serviceMonitor | ternary $root.Values.serviceMonitor dict -}}
{{- $templates := list $root.Values.deschedulerPolicy $monitor.relabelings $monitor.metricRelabelings | toJson -}}
{{- $used := regexMatch (printf `\.Values(\.| \\")%s\b` (regexQuoteMeta $path)) $templates -}}
{{- $anchor := include "descheduler.holdsAnchors" .key -}}
{{- if and (kindIs "invalid" $value) (not $used) -}}
  {{- include "descheduler.refuseMisplaced" (list $root .key $path $value) -}}
{{- else if not $used -}}
  {{- $homes := dict -}}
  {{- if not .path -}}
    {{- range $keys.restrictingFlags }}{{ $_ := set $homes . (print "cmdOptions." .) }}{{ end -}}
    {{- range $keys.restrictingPolicyKeys }}{{ $_ := set $homes . (print "deschedulerPolicy." .) }}{{ end -}}
    {{- range $keys.restrictingProfileKeys }}{{ $_ := set $homes . (print . " in a profile of deschedulerPolicy.profiles") }}{{ end -}}
  {{- end -}}
  {{- $meant := include "descheduler.closest" (list .key (concat (keys .known | sortAlpha) (keys $homes | sortAlpha))) -}}
  {{- if not .path }}{{ $meant = get $keys.synonyms .key | default $meant }}{{ end -}}
  {{- /* `scheduler: {...}` is not a slip for `schedule`. */ -}}
  {{- if or $anchor (has .key $keys.unrelated) (and (kindIs "map" $value) (has (get .known $meant) (list "text" "switch"))) -}}
    {{- $meant = "" -}}
  {{- end -}}
  {{- $restricts := include "descheduler.isSet" (list $value) -}}
  {{- if hasKey .known $meant -}}
    {{- $meant = print .path $meant -}}
    {{- $restricts = or (has (splitList "." $meant | first) $keys.restricting) (and (eq $meant "replicas") (eq (toString $value) "0")) -}}
  {{- else -}}
    {{- $meant = get $homes $meant -}}
  {{- end -}}
  {{- if and $meant $restricts }}{{ include "descheduler.refuseKey" (list $path $meant) }}{{ end -}}
  {{- if not $anchor -}}
    {{- include "descheduler.refuseMisplaced" (list $root .key $path $value) -}}
  {{- end -}}
  {{- $hint := empty $meant | ternary "" (printf " Did you mean %s?" $meant) -}}
  {{- include "descheduler.note" (list $root (printf "%s is not a value of this chart, and is ignored.%s" $path $hint)) -}}
{{- end -}}
{{- end }}

{{/* Takes the root and an unknown key with its path and value. Fails if it is or holds a restriction. */}}
{{- define "descheduler.refuseMisplaced" -}}
{{- $root := index . 0 }}{{ $key := include "descheduler.bare" (index . 1) }}{{ $path := index . 2 }}{{ $value := index . 3 -}}
{{- range $name, $home := $root.Keys.unmistakable -}}
  {{- if and (eq $key (include "descheduler.bare" $name)) (include "descheduler.isSet" (list $value)) }}{{ include "descheduler.refuseKey" (list $path $home) }}{{ end -}}
{{- end -}}
{{- /* In cmdOptions a flag with no value is on. */ -}}
{{- if and (eq $key "dryrun") (has (toJson $value) (list "null" `""`)) -}}
  {{- include "descheduler.refuseKey" (list $path "cmdOptions.dry-run") -}}
{{- else if and (has $key $root.Keys.restrictingWhenFalse) (eq (toJson $value) "false") -}}
  {{- include "descheduler.refuseKey" (list $path "it in the args of DefaultEvictor, in deschedulerPolicy.profiles") -}}
{{- else if kindIs "map" $value -}}
  {{- range $inner, $item := $value -}}
    {{- include "descheduler.refuseMisplaced" (list $root $inner (print $path "." $inner) $item) -}}
  {{- end -}}
{{- else if and (eq $key "kind") (eq (toString $value) "CronJob") -}}
  {{- include "descheduler.refuseKey" (list $path "kind") -}}
{{- else if regexMatch `--dry-run(=(?i:true|t|1))?[ "]` (toJson $value) -}}
  {{- include "descheduler.refuseKey" (list $path "cmdOptions.dry-run") -}}
{{- end -}}
{{- end }}

{{/* Takes the root, the name of a map whose keys are passed on, and the keys that must not be misspelt in it. */}}
{{- define "descheduler.refuseNearMisses" -}}
{{- $name := index . 1 }}{{ $options := index . 2 -}}
{{- range $key, $value := index (first .).Values $name -}}
  {{- $spelt := eq $name "cmdOptions" | ternary (replace "_" "-" $key) $key -}}
  {{- if not (or (has $spelt $options) (and (ne $name "cmdOptions") (include "descheduler.holdsAnchors" $key))) -}}
    {{- with include "descheduler.closest" (list $key $options) -}}
      {{- include "descheduler.refuseKey" (list (print $name "." $key) (print $name "." .)) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{/* Takes a key. Prints something if, by custom, it holds YAML anchors whose content is in use elsewhere. */}}
{{- define "descheduler.holdsAnchors" -}}
{{- regexFind "^(x-|[._])" . -}}
{{- end }}

{{/* Takes a list of one value. Prints something unless it is false or empty: a limit of 0 is the strictest. */}}
{{- define "descheduler.isSet" -}}
{{- if or (first .) (eq (toJson (first .)) "0") }}set{{ end -}}
{{- end }}

{{- define "descheduler.refuseKey" -}}
{{- fail (printf "%s is not a value of this chart, and ignoring it could evict more pods. Write %s, or remove it." (first .) (last .)) -}}
{{- end }}
