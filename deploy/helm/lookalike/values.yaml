image:
  # Required: where you pushed the image that deploy/Dockerfile builds.
  repository: ""
  # Default: the chart's appVersion, followed by -cuda if gpu.enabled.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Built-in names, paths of .onnx files (see extraVolumes), or [none] for codes only.
# Default: those that the collections were made with, or else dinov2-small.
models: []

auth:
  # Require an API key. This can be false only with tls.clientCaSecret or allowUnauthenticated.
  keys: true
  # A Secret with the entries api-key (read-write) and read-key (read-only). Without one the chart
  # makes random keys and keeps them across upgrades. Tools that render with `helm template`, such
  # as Argo CD, cannot see the old keys and need this set.
  existingSecret: ""
  # Lets anyone who can reach the pod read and delete everything.
  allowUnauthenticated: false

tls:
  # A Secret with tls.crt and tls.key. A renewed certificate is picked up with no restart.
  secret: ""
  # A Secret with ca.crt. Clients must then show a certificate that it signed.
  clientCaSecret: ""

# Without a store, the release is one pod whose volume holds the data.
cluster:
  # s3://BUCKET/PREFIX. The volumes are then a cache.
  store: ""
  # A Secret of AWS_* variables. With a role for the pods, set serviceAccountName instead.
  credentialsSecret: ""
  # An upgrade cannot change this: install a second release on the same store.
  shards: 1
  # Of each shard.
  replicas: 2
  # Parallel can replace a shard's last ready replica. A StatefulSet that exists keeps its policy.
  podManagementPolicy: OrderedReady
  # How long a new pod must be ready before the next is replaced. The other pods find it through
  # DNS, so this must be longer than DNS answers are cached, which is usually 30 seconds.
  minReadySeconds: 40
  # The headless Service and port of another release on the same store.
  otherPeers: []
  # With tls.secret, which must then hold ca.crt too: a name in the certificate.
  # Default: SERVICE.NAMESPACE.svc.
  tlsName: ""
  # Pods that hold no items. If there are any, only they load the models and get the GPUs.
  encoders:
    count: 0
    resources:
      requests: { cpu: 4, memory: 4Gi }
      limits: { cpu: 4, memory: 4Gi }
    nodeSelector: {}
    tolerations: []
    affinity: {}

gpu:
  enabled: false
  resource: nvidia.com/gpu
  # Set it, usually to nvidia, where that is not the nodes' default runtime.
  runtimeClassName: ""

# The server runs a thread for each CPU of the limit. Memory has to hold --decode-memory (2GiB),
# --request-memory (512MiB), the models and the codes.
resources:
  requests: { cpu: 2, memory: 4Gi }
  limits: { cpu: 2, memory: 4Gi }

# Kubernetes does not let an upgrade change these. The claim outlives the release.
persistence:
  size: 20Gi
  # Default: the cluster's. Choose a block device: the store relies on fsync and on a file lock.
  storageClass: ""

# Use "[::]" in an IPv6 cluster.
listenAddress: 0.0.0.0
ports:
  grpc: 50051
  http: 8080
  # Plaintext, with health checks and nothing else, since the kubelet's probe speaks no TLS.
  health: 50052

service:
  type: ClusterIP
  annotations: {}

shutdown:
  # Time spent serving after SIGTERM, while the Service stops sending new connections.
  delaySeconds: 5
  # Time after that for calls to finish (20 s at most) and for the log to be sealed.
  drainSeconds: 55

disruptionBudget:
  # For each shard, and for the encoders. With one pod, 1 lets a node drain move it, with a short
  # outage, and 0 makes the drain wait until you delete the pod yourself.
  maxUnavailable: 1

# An OpenTelemetry collector's gRPC address, such as http://collector:4317.
otlpEndpoint: ""

monitoring:
  # Put on the ServiceMonitor and the PrometheusRule, for your Prometheus's selectors.
  labels: {}
  # Both need the Prometheus Operator. The alerts need the ServiceMonitor.
  serviceMonitor: false
  alerts: false
  interval: 30s
  # The ServiceMonitor's tlsConfig, used with tls.secret. By default it trusts that Secret's ca.crt
  # and expects the name SERVICE.NAMESPACE.svc. With tls.clientCaSecret, add cert and keySecret.
  tlsConfig: {}
  # A ConfigMap with the label that Grafana's sidecar looks for.
  dashboard: false

# Any other option of `lookalike serve`, such as --max-calls=256.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

serviceAccountName: ""
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

# These meet the restricted Pod Security Standard. On OpenShift, set the three ids to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  # Otherwise every start would open the store's private files to the group.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
