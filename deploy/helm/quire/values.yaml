image:
  # Required. No image is published, so build the project's Dockerfile and push it.
  repository: ""
  tag: latest
  # Empty leaves the choice to Kubernetes.
  pullPolicy: ""
imagePullSecrets: []

# Required. A name on the Hugging Face Hub, or a path in one of extraVolumeMounts.
model: ""
# The names that requests may use. The default is the model.
servedModelNames: []
# More flags of `quire serve`, one word an item. A map is passed as JSON, and $(NAME) gives a
# variable of the container, such as POD_IP.
extraArgs: []
# More variables, as in a container's `env`.
env: []

# Servers, each with all the devices and hosts below.
replicas: 1
# A surge needs spare devices, and without one a single replica is down while it is replaced.
rollout:
  maxSurge: 0
  maxUnavailable: 1

# cuda or cpu.
device: cuda
gpuResource: nvidia.com/gpu
# A server has tensor * pipeline * data ranks, each with a device.
parallel:
  tensor: 1
  pipeline: 1
  data: 1
  expert: false
multiHost:
  # Above 1, a server is a group of this many pods in a LeaderWorkerSet. It must divide the ranks.
  hosts: 1
  masterPort: 29501
  # Of the LeaderWorkerSet, such as leaderworkerset.sigs.k8s.io/exclusive-topology.
  annotations: {}
  # For a router that finds servers by label, and must not find workers.
  leaderLabels: {}
# Of each pod. The chart adds the GPUs.
resources: {}

# The container's HTTP port.
port: 8000
service:
  type: ClusterIP
  port: 8000
  annotations: {}

apiKey:
  existingSecret: ""
  key: api-key
hfToken:
  existingSecret: ""
  key: token
tls:
  # A Secret with tls.crt and tls.key. The server, its probes and its metrics then use HTTPS.
  existingSecret: ""

cache:
  # A PersistentVolumeClaim for downloads. Without one, each new pod downloads the model.
  existingClaim: ""
  # Of the emptyDir that is used without a claim.
  sizeLimit: ""
# The bound on /dev/shm, which NCCL uses. What it holds counts as the pod's memory.
shmSize: 2Gi
extraVolumes: []
extraVolumeMounts: []

# All three ask /health, which refuses connections until the model has loaded.
probes:
  # 30 minutes to find the other hosts, download and load.
  startup:
    periodSeconds: 5
    timeoutSeconds: 3
    failureThreshold: 360
  readiness:
    periodSeconds: 5
    timeoutSeconds: 3
    failureThreshold: 2
  # A server whose engine fails exits by itself, so this is only for one that stops answering.
  liveness:
    periodSeconds: 10
    timeoutSeconds: 5
    failureThreshold: 6
shutdown:
  # How long a deleted pod still takes requests, while proxies learn that it is going.
  delaySeconds: 5
  # How long open requests may go on after that.
  timeoutSeconds: 30

metrics:
  # Put prometheus.io/* annotations on the pods that serve HTTP.
  scrapeAnnotations: false
  # Needs the Prometheus Operator.
  serviceMonitor:
    enabled: false
    interval: 15s
    labels: {}
    # How Prometheus verifies the certificate of tls.existingSecret.
    tlsConfig: {}

disaggregation:
  # none, prefill, decode or both.
  role: none
  # What to do if a cache cannot be fetched: fail or recompute.
  loadFailurePolicy: fail
  sideChannelPort: 5600
kvEvents:
  enabled: false
  # Data-parallel rank N publishes on this port plus N.
  port: 5557
  # The default is kv@POD_IP:PORT@MODEL, as llm-d wants. $(NAME) works as in extraArgs.
  topic: ""

# Limits what may connect to the pods. Those of this release may always reach each other.
# The lists are of NetworkPolicy peers: podSelector, namespaceSelector or ipBlock.
networkPolicy:
  enabled: false
  # May reach the HTTP port, which also has the metrics. Empty admits everyone.
  clients: []
  # May reach every port: the pods of the other role in disaggregation.
  peers: []
  # May reach the ports of KV events.
  subscribers: []

# 10001 is the user of the Dockerfile.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# The name of the objects. The default is the release's, with -quire unless it has that word.
fullnameOverride: ""
podLabels: {}
podAnnotations: {}
serviceAccountName: ""
runtimeClassName: ""
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
