{{- $policy := .Values.networkPolicy -}}
{{- if $policy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "quire.name" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "quire.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "quire.releaseSelector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- /* NCCL and UCX choose their ports at run time, so this rule names none. */}}
    - from:
        - podSelector:
            matchLabels: {{- include "quire.releaseSelector" . | nindent 14 }}
        {{- with $policy.peers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    - ports:
        - port: {{ int .Values.port }}
      {{- with $policy.clients }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- if and .Values.kvEvents.enabled $policy.subscribers }}
    - ports:
        {{- range until (int .Values.parallel.data) }}
        - port: {{ add $.Values.kvEvents.port . }}
        {{- end }}
      from: {{- toYaml $policy.subscribers | nindent 8 }}
    {{- end }}
{{- end }}
