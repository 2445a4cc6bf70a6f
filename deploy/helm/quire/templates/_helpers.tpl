{{- define "quire.name" -}}
{{- $name := contains "quire" .Release.Name | ternary .Release.Name (print .Release.Name "-quire") -}}
{{- .Values.fullnameOverride | default $name -}}
{{- end }}

{{/* Selects every pod of the release. */}}
{{- define "quire.releaseSelector" -}}
app.kubernetes.io/name: quire
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{/* Selects the pods that serve HTTP: those of a Deployment, and the leaders of groups. */}}
{{- define "quire.serverSelector" -}}
{{ include "quire.releaseSelector" . }}
app.kubernetes.io/component: server
{{- end }}

{{- define "quire.labels" -}}
{{ include "quire.releaseSelector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ print .Chart.Name "-" .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "quire.ranks" -}}
{{ mul .Values.parallel.tensor .Values.parallel.pipeline .Values.parallel.data }}
{{- end }}

{{- define "quire.scheme" -}}
{{ if .Values.tls.existingSecret }}https{{ else }}http{{ end }}
{{- end }}

{{/*
One argument of the container, as a YAML string. Kubernetes reads $$ as $, so every $ is doubled,
except that of a $(NAME).
*/}}
{{- define "quire.word" -}}
{{- $text := kindIs "string" . | ternary . (toRawJson .) | replace "$" "$$" -}}
{{- regexReplaceAll `\$(\$\([A-Za-z_][A-Za-z0-9_]*\))` $text "${1}" | quote -}}
{{- end }}
