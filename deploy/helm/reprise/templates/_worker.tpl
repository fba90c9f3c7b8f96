{{/*
A worker's pod. Takes (list ROOT COMPONENT). The component "worker" serves schedulers, and "rank" is
one of the other pods of a worker that spans hosts.
*/}}
{{- define "reprise.workerPod" -}}
{{- $values := (first .).Values }}
{{- $worker := $values.worker }}
{{- $serves := eq (last .) "worker" }}
{{- $spans := gt (int $worker.hosts) 1 }}
{{- $tls := $values.workerTls.secretName }}
{{- $disk := and $serves $worker.kvDiskGb }}
{{- $resources := deepCopy $worker.resources }}
{{- if $worker.gpus }}
{{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" $worker.gpus)) }}
{{- end -}}
metadata:
  labels:
    {{- include "reprise.selector" . | nindent 4 }}
  {{- if $serves }}
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "9400"
  {{- end }}
spec:
  {{- include "reprise.podSettings" (list (first .) $worker) | nindent 2 }}
  containers:
    - name: worker
      image: {{ $worker.image | quote }}
      command: [reprise-worker]
      args:
        - {{ printf "--model=%s" $values.model.name | quote }}
        - --device={{ if $worker.gpus }}cuda{{ else }}cpu{{ end }}
        - --drain-timeout={{ $worker.drainSeconds }}s
        {{- if $spans }}
        - --tp={{ $worker.hosts }}
        - --rank=$(RANK)
        - --leader={{ if $serves }}0.0.0.0{{ else }}$(LWS_LEADER_ADDRESS){{ end }}:50053
        {{- end }}
        {{- if $serves }}
        - --host=0.0.0.0
        - --grpc-port=50052
        - --metrics-port=9400
        - --kv-host-gb={{ $worker.kvHostGb }}
        {{- end }}
        {{- if $disk }}
        - --kv-dir=/kv/cache
        - --kv-disk-gb={{ $worker.kvDiskGb }}
        {{- end }}
        {{- if $tls }}
        {{- include "reprise.workerTlsArgs" . | nindent 8 }}
        {{- end }}
        {{- if not $tls }}
        - --allow-unauthenticated
        {{- end }}
        {{- range $worker.extraArgs }}
        - {{ quote . }}
        {{- end }}
      env:
        - {name: HF_HOME, value: /models}
        {{- with $values.model.hubTokenSecret }}
        - name: HF_TOKEN
          valueFrom:
            secretKeyRef: {name: {{ quote . }}, key: token}
        {{- end }}
        {{- if $spans }}
        - name: RANK
          valueFrom:
            fieldRef:
              fieldPath: metadata.labels['leaderworkerset.sigs.k8s.io/worker-index']
        {{- end }}
        {{- range $worker.extraEnv }}
        - {{ toJson . }}
        {{- end }}
      {{- if $serves }}
      ports:
        - {name: grpc, containerPort: 50052}
        - {name: metrics, containerPort: 9400}
      {{- /* The kubelet's gRPC probes cannot speak TLS. */}}
      {{- $ready := ternary "httpGet: {port: 9400, path: /readyz}" "grpc: {port: 50052}" (not (empty $tls)) }}
      {{- $alive := ternary "httpGet: {port: 9400, path: /healthz}" "grpc: {port: 50052, service: liveness}" (not (empty $tls)) }}
      startupProbe:
        {{ $ready }}
        periodSeconds: 5
        timeoutSeconds: 5
        failureThreshold: {{ div $worker.startupSeconds 5 | max 1 }}
      readinessProbe:
        {{ $ready }}
        timeoutSeconds: 5
      livenessProbe:
        {{ $alive }}
        timeoutSeconds: 5
      {{- end }}
      resources: {{ toJson $resources }}
      {{- include "reprise.containerSecurity" . | nindent 6 }}
      volumeMounts:
        - {name: models, mountPath: /models}
        - {name: shm, mountPath: /dev/shm}
        {{- if $disk }}
        - {name: kv, mountPath: /kv}
        {{- end }}
        {{- if $tls }}
        - {name: worker-tls, mountPath: /etc/reprise/worker-tls, readOnly: true}
        {{- end }}
  volumes:
    - name: models
      {{- if $values.model.claimName }}
      persistentVolumeClaim: {claimName: {{ quote $values.model.claimName }}}
      {{- else }}
      emptyDir: {}
      {{- end }}
    - name: shm
      emptyDir: {medium: Memory, sizeLimit: {{ quote $worker.sharedMemory }}}
    {{- if and $disk $spans }}
    - name: kv
      ephemeral:
        volumeClaimTemplate:
          spec:
            {{- include "reprise.kvClaim" $worker | nindent 12 }}
    {{- end }}
    {{- if $tls }}
    - name: worker-tls
      secret: {secretName: {{ quote $tls }}}
    {{- end }}
{{- end }}

{{/* Takes the worker's values. A tenth more than the cache, for the file system's own use. */}}
{{- define "reprise.kvClaim" -}}
accessModes: [ReadWriteOnce]
{{- with .kvStorageClass }}
storageClassName: {{ quote . }}
{{- end }}
resources:
  requests: {storage: {{ mulf .kvDiskGb 1.1 | ceil | int }}Gi}
{{- end }}
