# docs/guides/deploy.md explains these. The defaults need one Secret: see `tenants`.

model:
  # A name on the Hugging Face hub, or a folder under /models.
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  # The name that clients ask for, if not that one, and further names that they may use.
  servedName: ""
  aliases: []
  # bf16 or fp8. Each is in the fingerprint, and fp8 activations need FP8 weights.
  kvDtype: bf16
  activations: bf16
  # An EAGLE-3 or DFlash drafter, named as `name` is.
  drafter: ""
  # LoRA adapters, each as NAME=SOURCE, where the source is as for `name`.
  adapters: []
  # A folder that all workers share, such as /models/lora, from which admins may load more.
  adapterRoot: ""
  # A Secret whose key `token` is a hub token, for gated models.
  hubTokenSecret: ""
  # A PersistentVolumeClaim to mount at /models, where downloads go too. Without one, each pod
  # downloads its own copy.
  claimName: ""
  # Mount that claim read-only. It must then hold the model already.
  readOnly: false

# More models behind the same schedulers, each with workers of its own. An entry overrides `model`
# and `worker`, and takes from them what it does not set, apart from its names, its adapters,
# its drafter and `activations`:
#
#   extraModels:
#     small:
#       model: {name: Qwen/Qwen3-8B}
#       worker: {gpus: 1, replicas: 3}
extraModels: {}

tenants:
  # A Secret whose key `tenants.json` is the tenants file. Changes apply without a restart.
  secretName: reprise-tenants
  # Serve anyone who can reach the Service, and mount no such Secret.
  allowUnauthenticated: false

tls:
  # A Secret with `tls.crt` and `tls.key`, with which schedulers serve gRPC and HTTP.
  secretName: ""

workerTls:
  # A Secret with `tls.crt`, `tls.key` and `ca.crt`, for mutual TLS between schedulers and workers.
  secretName: ""
  # A name in that certificate.
  serverName: reprise-worker

imagePullSecrets: []

# For all pods. Reprise itself never calls the Kubernetes API.
serviceAccount:
  create: false
  # By default the release's name if it is created, and otherwise the namespace's default account.
  name: ""
  annotations: {}

scheduler:
  image: reprise-scheduler:0.1.0
  replicas: 2
  serviceType: ClusterIP
  serviceAnnotations: {}
  # gRPC clients reconnect this often, and so find new replicas.
  maxConnectionAge: 5m
  # How long open requests may take once a pod is told to stop.
  drainSeconds: 120
  # The share of replies that are checked again, to find a worker with faulty hardware.
  auditRate: 0
  # A volume claim that every scheduler can mount. Each reply's receipt, which holds its prompt, is
  # appended to files in its folder `receipts`. The names of private adapters are kept there too.
  receiptsClaim: ""
  extraArgs: []
  extraEnv: []
  resources:
    requests: {cpu: "2", memory: 2Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  runtimeClassName: ""
  podAnnotations: {}
  podLabels: {}
  extraVolumes: []
  extraVolumeMounts: []

worker:
  image: reprise-worker:0.1.0
  replicas: 2
  # GPUs in each pod, all of which it uses. 0 serves on the CPU.
  gpus: 4
  # Above 1, a worker is this many one-GPU pods in a LeaderWorkerSet, which must be installed.
  hosts: 1
  # The worker's --slices, which is in the fingerprint. 0 means 4, or one for each GPU or host of a
  # larger worker.
  slices: 0
  # How long a model may take to download and load.
  startupSeconds: 1800
  # How long replies may go on once a pod is told to stop. The rest move to other workers.
  drainSeconds: 60
  sharedMemory: 8Gi
  # GiB of host memory for evicted KV. They are added to the pod's memory request and limit.
  kvHostGb: 0
  # Above 0, each worker keeps this many GiB of KV on a volume of its own.
  kvDiskGb: 0
  kvStorageClass: ""
  extraArgs: []
  extraEnv: []
  resources:
    requests: {cpu: "8", memory: 32Gi}
  nodeSelector: {}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  affinity: {}
  priorityClassName: ""
  runtimeClassName: ""
  podAnnotations: {}
  podLabels: {}
  extraVolumes: []
  extraVolumeMounts: []

# Scales workers on the schedulers' queues. It needs an adapter that offers
# reprise_scheduler_requests_waiting as an external metric.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  waitingPerWorker: 4

# Objects for the Prometheus Operator, which must be installed.
monitoring:
  serviceMonitor: false
  interval: 30s
  # The alerts of files/alerts.yaml. They cover every release that Prometheus scrapes.
  prometheusRule: false
  # For both, so that your Prometheus selects them.
  labels: {}

networkPolicy:
  # Lets only this release's pods reach a worker, apart from its metrics.
  enabled: true
  # NetworkPolicy peers that may reach the schedulers' API. Empty means anyone.
  clients: []
  # Those that may read metrics. Empty means anyone for the workers', and this namespace for the
  # schedulers', which name tenants.
  scrapers: []
