{{/* The arguments that all the hosts of a server share. */}}
{{- define "quire.args" -}}
{{- $v := .Values -}}
{{- $args := list $v.model "--device" $v.device "--port" $v.port "--shutdown-timeout" $v.shutdown.timeoutSeconds -}}
{{- with $v.servedModelNames -}}
  {{- $args = concat $args (list "--served-model-name") . -}}
{{- end -}}
{{- if $v.tls.existingSecret -}}
  {{- $args = concat $args (list "--ssl-certfile" "/etc/quire/tls/tls.crt" "--ssl-keyfile" "/etc/quire/tls/tls.key") -}}
{{- end -}}
{{- range $kind := list "tensor" "pipeline" "data" -}}
  {{- $size := get $v.parallel $kind | int -}}
  {{- if gt $size 1 -}}
    {{- $args = concat $args (list (printf "--%s-parallel-size" $kind) $size) -}}
  {{- end -}}
{{- end -}}
{{- if $v.parallel.expert -}}
  {{- $args = append $args "--enable-expert-parallel" -}}
{{- end -}}
{{- if gt (int $v.multiHost.hosts) 1 -}}
  {{- $args = concat $args (list
    "--nnodes" "$(LWS_GROUP_SIZE)" "--node-rank" "$(LWS_WORKER_INDEX)"
    "--master-addr" "$(LWS_LEADER_ADDRESS)" "--master-port" $v.multiHost.masterPort) -}}
{{- end -}}
{{- if ne $v.disaggregation.role "none" -}}
  {{- $roles := dict "prefill" "kv_producer" "decode" "kv_consumer" "both" "kv_both" -}}
  {{- $args = concat $args (list "--kv-transfer-config" (dict
    "kv_connector" "NixlConnector"
    "kv_role" (get $roles $v.disaggregation.role)
    "kv_load_failure_policy" $v.disaggregation.loadFailurePolicy)) -}}
{{- end -}}
{{- if $v.kvEvents.enabled -}}
  {{- $model := $v.servedModelNames | default (list $v.model) | first -}}
  {{- $args = concat $args (list "--kv-events-config" (dict
    "enable_kv_cache_events" true
    "endpoint" (printf "tcp://*:%d" (int $v.kvEvents.port))
    "topic" ($v.kvEvents.topic | default (printf "kv@$(POD_IP):%d@%s" (int $v.port) $model)))) -}}
{{- end -}}
{{- range concat $args ($v.extraArgs | default list) }}
- {{ include "quire.word" . }}
{{- end }}
{{- end }}

{{- define "quire.secretVariable" -}}
- name: {{ .name }}
  valueFrom:
    secretKeyRef:
      name: {{ quote .secret.existingSecret }}
      key: {{ quote .secret.key }}
{{- end }}

{{/* A pod template. It takes the chart as `root`, and `worker` for a host that serves no HTTP. */}}
{{- define "quire.pod" -}}
{{- $v := .root.Values -}}
{{- $server := not .worker -}}
{{- $grouped := gt (int $v.multiHost.hosts) 1 -}}
{{- $transfers := ne $v.disaggregation.role "none" -}}
{{- $scheme := include "quire.scheme" .root -}}
{{- $drain := add $v.shutdown.delaySeconds $v.shutdown.timeoutSeconds -}}

{{- $labels := include "quire.releaseSelector" .root | fromYaml -}}
{{- $_ := set $labels "app.kubernetes.io/component" ($server | ternary "server" "worker") -}}
{{- if and $server $grouped -}}
  {{- $labels = merge $labels ($v.multiHost.leaderLabels | default dict) -}}
{{- end -}}
{{- $annotations := $v.podAnnotations | default dict | deepCopy -}}
{{- if and $server $v.metrics.scrapeAnnotations -}}
  {{- $annotations = merge $annotations (dict
    "prometheus.io/scrape" "true" "prometheus.io/path" "/metrics"
    "prometheus.io/port" (toJson $v.port) "prometheus.io/scheme" $scheme) -}}
{{- end -}}
{{- $resources := $v.resources | default dict | deepCopy -}}
{{- if eq $v.device "cuda" -}}
  {{- $gpus := div (include "quire.ranks" .root) $v.multiHost.hosts -}}
  {{- $resources = merge $resources (dict "limits" (dict $v.gpuResource $gpus)) -}}
{{- end -}}

metadata:
  labels: {{- merge $labels ($v.podLabels | default dict) | toYaml | nindent 4 }}
  {{- with $annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  automountServiceAccountToken: false
  enableServiceLinks: false
  terminationGracePeriodSeconds: {{ add $drain 15 }}
  {{- with $v.podSecurityContext }}
  securityContext: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- range $key := list "imagePullSecrets" "serviceAccountName" "runtimeClassName" "priorityClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
  {{- with get $v $key }}
  {{- dict $key . | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  containers:
    - name: quire
      image: {{ printf "%s:%s" $v.image.repository $v.image.tag | quote }}
      {{- with $v.image.pullPolicy }}
      imagePullPolicy: {{ . }}
      {{- end }}
      args:
        {{- include "quire.args" .root | trim | nindent 8 }}
        {{- if .worker }}
        - "--headless"
        {{- end }}
      env:
        - name: POD_IP
          valueFrom:
            fieldRef:
              fieldPath: status.podIP
        {{- if and $server $v.apiKey.existingSecret }}
        {{- include "quire.secretVariable" (dict "name" "VLLM_API_KEY" "secret" $v.apiKey) | nindent 8 }}
        {{- end }}
        {{- if $v.hfToken.existingSecret }}
        {{- include "quire.secretVariable" (dict "name" "HF_TOKEN" "secret" $v.hfToken) | nindent 8 }}
        {{- end }}
        {{- if $transfers }}
        - name: VLLM_NIXL_SIDE_CHANNEL_HOST
          value: $(POD_IP)
        - name: VLLM_NIXL_SIDE_CHANNEL_PORT
          value: {{ int $v.disaggregation.sideChannelPort | quote }}
        {{- end }}
        {{- range $v.env }}
        - {{ toJson . }}
        {{- end }}
      {{- if $server }}
      ports:
        - name: http
          containerPort: {{ int $v.port }}
        {{- if $grouped }}
        - name: master
          containerPort: {{ int $v.multiHost.masterPort }}
        {{- end }}
        {{- if $transfers }}
        - name: kv-transfer
          containerPort: {{ int $v.disaggregation.sideChannelPort }}
        {{- end }}
        {{- if $v.kvEvents.enabled }}
        {{- range until (int $v.parallel.data) }}
        - name: kv-events-{{ . }}
          containerPort: {{ add $v.kvEvents.port . }}
        {{- end }}
        {{- end }}
      {{- range $kind, $timing := $v.probes }}
      {{ $kind }}Probe:
        httpGet:
          path: /health
          port: http
          scheme: {{ upper $scheme }}
        {{- toYaml $timing | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- /*
      A server refuses new requests from the signal on, so the signal waits for proxies to drop the
      pod. A worker must outlast its leader's drain. It exits with the leader, which ends its wait.
      */}}
      {{- with $server | ternary (int $v.shutdown.delaySeconds) (add $drain 5) }}
      lifecycle:
        preStop:
          exec:
            command: [sleep, {{ quote . }}]
      {{- end }}
      {{- with $resources }}
      resources: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $v.securityContext }}
      securityContext: {{- toYaml . | nindent 8 }}
      {{- end }}
      terminationMessagePolicy: FallbackToLogsOnError
      volumeMounts:
        - name: cache
          mountPath: /home/quire/.cache/huggingface
        - name: shm
          mountPath: /dev/shm
        - name: tmp
          mountPath: /tmp
        {{- if $v.tls.existingSecret }}
        - name: tls
          mountPath: /etc/quire/tls
          readOnly: true
        {{- end }}
        {{- with $v.extraVolumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumes:
    - name: cache
      {{- if $v.cache.existingClaim }}
      persistentVolumeClaim:
        claimName: {{ quote $v.cache.existingClaim }}
      {{- else if $v.cache.sizeLimit }}
      emptyDir:
        sizeLimit: {{ $v.cache.sizeLimit }}
      {{- else }}
      emptyDir: {}
      {{- end }}
    - name: shm
      emptyDir:
        medium: Memory
        {{- with $v.shmSize }}
        sizeLimit: {{ . }}
        {{- end }}
    - name: tmp
      emptyDir: {}
    {{- with $v.tls.existingSecret }}
    - name: tls
      secret:
        secretName: {{ quote . }}
    {{- end }}
    {{- with $v.extraVolumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
