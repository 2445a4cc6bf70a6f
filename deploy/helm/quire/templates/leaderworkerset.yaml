{{- if gt (int .Values.multiHost.hosts) 1 -}}
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  {{- /*
  The controller makes a headless Service of this name, so it cannot be that of the chart's Service.
  That one publishes pods that are not ready, so a leader's name resolves while it waits for workers.
  */}}
  name: {{ include "quire.name" . | printf "%s-group" | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "quire.labels" . | nindent 4 }}
  {{- with .Values.multiHost.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  replicas: {{ int .Values.replicas }}
  {{- /* A leader is ready only after its workers have joined, so they must not wait for that. */}}
  startupPolicy: LeaderCreated
  rolloutStrategy:
    type: RollingUpdate
    rollingUpdateConfiguration: {{- toYaml .Values.rollout | nindent 6 }}
  leaderWorkerTemplate:
    size: {{ int .Values.multiHost.hosts }}
    restartPolicy: RecreateGroupOnPodRestart
    leaderTemplate: {{- include "quire.pod" (dict "root" . "worker" false) | nindent 6 }}
    workerTemplate: {{- include "quire.pod" (dict "root" . "worker" true) | nindent 6 }}
{{- end }}
