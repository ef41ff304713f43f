{{- define "descheduler.bare" -}}
{{ regexReplaceAll "[^a-z0-9]" (lower .) "" }}
{{- end }}

{{/*
Takes a word and a list of options. Prints the nearest, letter case and punctuation aside, if it is near:
a fifth of the two words' letters may be unmatched, always two and never more than six.
*/}}
{{- define "descheduler.closest" -}}
{{- $word := include "descheduler.bare" (first .) -}}
{{- $best := "" }}{{ $fewest := 7 -}}
{{- range $option := last . -}}
  {{- $other := include "descheduler.bare" $option -}}
  {{- $letters := add (len $word) (len $other) -}}
  {{- $allowed := div $letters 5 | max 2 | min (sub $fewest 1) -}}
  {{- if le (sub (max (len $word) (len $other)) (min (len $word) (len $other))) $allowed -}}
    {{- $unmatched := include "descheduler.lettersInCommon" (list $word $other) | mul 2 | sub $letters -}}
    {{- if le $unmatched $allowed }}{{ $best = $option }}{{ $fewest = $unmatched }}{{ end -}}
  {{- end -}}
{{- end -}}
{{ $best }}
{{- end }}

{{/* The length of the longest common subsequence of two words. */}}
{{- define "descheduler.lettersInCommon" -}}
{{- $columns := splitList "" (last .) -}}
{{- $above := list 0 }}{{ range $columns }}{{ $above = append $above 0 }}{{ end -}}
{{- range $letter := splitList "" (first .) -}}
  {{- $row := list 0 -}}
  {{- range $at, $column := $columns -}}
    {{- if eq $letter $column -}}
      {{- $row = index $above $at | add1 | append $row -}}
    {{- else -}}
      {{- $row = index $above (add1 $at) | max (last $row) | append $row -}}
    {{- end -}}
  {{- end -}}
  {{- $above = $row -}}
{{- end -}}
{{ last $above }}
{{- end }}
