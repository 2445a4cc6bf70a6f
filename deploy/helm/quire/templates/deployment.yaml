{{- if eq (int .Values.multiHost.hosts) 1 -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "quire.name" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "quire.labels" . | nindent 4 }}
spec:
  replicas: {{ int .Values.replicas }}
  {{- /* Kubernetes' default of 10 minutes, plus the time that a pod may take to start. */}}
  progressDeadlineSeconds: {{ mul .Values.probes.startup.periodSeconds .Values.probes.startup.failureThreshold | add 600 }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {{- toYaml .Values.rollout | nindent 6 }}
  selector:
    matchLabels: {{- include "quire.serverSelector" . | nindent 6 }}
  template: {{- include "quire.pod" (dict "root" . "worker" false) | nindent 4 }}
{{- end }}
