{{- $monitor := .Values.metrics.serviceMonitor -}}
{{- if $monitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "quire.name" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge (include "quire.labels" . | fromYaml) ($monitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "quire.releaseSelector" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      scheme: {{ include "quire.scheme" . }}
      interval: {{ $monitor.interval }}
      {{- with $monitor.tlsConfig }}
      tlsConfig: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
