{{- include "quire.checks" . -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "quire.name" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "quire.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "quire.serverSelector" . | nindent 4 }}
  ports:
    - name: http
      port: {{ int .Values.service.port }}
      targetPort: http
      appProtocol: {{ include "quire.scheme" . }}
