{{/* The refusals that values.schema.json cannot express, or cannot explain. */}}
{{- define "quire.checks" -}}
{{- $v := .Values -}}
{{- $hosts := int $v.multiHost.hosts -}}
{{- $role := $v.disaggregation.role -}}

{{- if not $v.image.repository -}}
  {{- fail "image.repository is required: no image is published, so build the Dockerfile and push it" -}}
{{- end -}}
{{- if not $v.model -}}
  {{- fail "model is required: a name on the Hugging Face Hub, or a path in the container" -}}
{{- end -}}

{{- /* A group's name gets -group, its index and a hash of 10 characters, and must fit a label. */ -}}
{{- $longest := gt $hosts 1 | ternary 40 63 -}}
{{- $name := include "quire.name" . -}}
{{- if or (gt (len $name) $longest) (not (regexMatch "^[a-z]([-a-z0-9]*[a-z0-9])?$" $name)) -}}
  {{- fail (printf "the name %q must start with a letter, and have at most %d lower-case letters, digits and hyphens: set fullnameOverride" $name $longest) -}}
{{- end -}}

{{- $ranks := include "quire.ranks" . | int -}}
{{- if mod $ranks $hosts -}}
  {{- fail (printf "multiHost.hosts (%d) must divide parallel.tensor * pipeline * data (%d)" $hosts $ranks) -}}
{{- end -}}
{{- range $v.resources -}}
  {{- if hasKey . $v.gpuResource -}}
    {{- fail (printf "resources must not name %s: the number of GPUs follows from device and parallel" $v.gpuResource) -}}
  {{- end -}}
{{- end -}}
{{- if regexMatch "^0+%? 0+%?$" (printf "%v %v" $v.rollout.maxSurge $v.rollout.maxUnavailable) -}}
  {{- fail "rollout.maxSurge and rollout.maxUnavailable must not both be 0" -}}
{{- end -}}
{{- range list "name" "instance" "component" -}}
  {{- $label := print "app.kubernetes.io/" . -}}
  {{- if or (hasKey $v.podLabels $label) (hasKey $v.multiHost.leaderLabels $label) -}}
    {{- fail (printf "the label %s is the chart's own, and selects its pods" $label) -}}
  {{- end -}}
{{- end -}}

{{- /* What the chart sets, each with the value that decides it. */ -}}
{{- $flags := dict
  "--model" "model" "--served-model-name" "servedModelNames" "--device" "device"
  "--port" "port" "--uds" "port" "--shutdown-timeout" "shutdown.timeoutSeconds"
  "--ssl-certfile" "tls.existingSecret" "--ssl-keyfile" "tls.existingSecret"
  "--tensor-parallel-size" "parallel.tensor" "-tp" "parallel.tensor"
  "--pipeline-parallel-size" "parallel.pipeline" "-pp" "parallel.pipeline"
  "--data-parallel-size" "parallel.data" "-dp" "parallel.data"
  "--nnodes" "multiHost.hosts" "--node-rank" "multiHost.hosts" "--headless" "multiHost.hosts"
  "--master-addr" "multiHost.hosts" "--master-port" "multiHost.masterPort" -}}
{{- $variables := dict "POD_IP" "the pod's address" -}}
{{- $ports := list (list "port" $v.port) -}}
{{- if $v.apiKey.existingSecret }}{{ $_ := set $variables "VLLM_API_KEY" "apiKey" }}{{ end -}}
{{- if $v.hfToken.existingSecret }}{{ $_ := set $variables "HF_TOKEN" "hfToken" }}{{ end -}}
{{- if gt $hosts 1 -}}
  {{- $ports = append $ports (list "multiHost.masterPort" $v.multiHost.masterPort) -}}
{{- end -}}
{{- if ne $role "none" -}}
  {{- $_ := set $flags "--kv-transfer-config" "disaggregation" -}}
  {{- $_ := set $variables "VLLM_NIXL_SIDE_CHANNEL_HOST" "the pod's address" -}}
  {{- $_ := set $variables "VLLM_NIXL_SIDE_CHANNEL_PORT" "disaggregation.sideChannelPort" -}}
  {{- $ports = append $ports (list "disaggregation.sideChannelPort" $v.disaggregation.sideChannelPort) -}}
{{- end -}}
{{- if $v.kvEvents.enabled -}}
  {{- $_ := set $flags "--kv-events-config" "kvEvents" -}}
  {{- range until (int $v.parallel.data) -}}
    {{- $ports = append $ports (list (printf "kvEvents.port of rank %d" .) (add $v.kvEvents.port .)) -}}
  {{- end -}}
{{- end -}}

{{- /* A flag may be shortened, have _ for -, and go on with =VALUE or .MEMBER. */ -}}
{{- range $v.extraArgs -}}
  {{- $given := toString . | regexFind "^--?[a-z][-_a-z]*" | replace "_" "-" -}}
  {{- range $flag, $value := $flags -}}
    {{- if or (eq $given $flag) (and (hasPrefix "--" $given) (hasPrefix $given $flag)) -}}
      {{- fail (printf "extraArgs must not have %s: set the value %s" $flag $value) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- range $v.env -}}
  {{- if hasKey $variables .name -}}
    {{- fail (printf "env must not have %s: the chart sets it from %s" .name (get $variables .name)) -}}
  {{- end -}}
{{- end -}}
{{- $taken := dict -}}
{{- range $ports -}}
  {{- $port := last . | int -}}
  {{- if gt $port 65535 -}}
    {{- fail (printf "%s is %d, which is above 65535" (first .) $port) -}}
  {{- else if hasKey $taken (print $port) -}}
    {{- fail (printf "%s and %s are both %d" (get $taken (print $port)) (first .) $port) -}}
  {{- end -}}
  {{- $_ := set $taken (print $port) (first .) -}}
{{- end -}}

{{- if and $v.networkPolicy.enabled (not $v.networkPolicy.peers) -}}
  {{- if has $role (list "prefill" "decode") -}}
    {{- fail "networkPolicy.peers must select the pods of the other role, or no cache can be transferred" -}}
  {{- else if and $v.kvEvents.enabled (not $v.networkPolicy.subscribers) -}}
    {{- fail "networkPolicy.subscribers must select the pods that read the KV events" -}}
  {{- end -}}
{{- end -}}
{{- end }}
