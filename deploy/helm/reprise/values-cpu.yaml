# Workers without GPUs: helm install --values deploy/helm/reprise/values-cpu.yaml ...
scheduler:
  resources:
    requests: {cpu: 500m, memory: 512Mi}

worker:
  image: reprise-worker-cpu:0.1.0
  gpus: 0
  sharedMemory: 64Mi
  # A worker runs one thread for each core of its limit.
  resources:
    requests: {cpu: "4", memory: 4Gi}
    limits: {cpu: "4"}
  tolerations: []
