{{/*
A worker's pod. Takes (list ROOT POOL SERVES). A pod either serves schedulers, or is one of the other
ranks of a worker that spans hosts.
*/}}
{{- define "reprise.workerPod" -}}
{{- $root := first . }}
{{- $pool := index . 1 }}
{{- $serves := last . }}
{{- $model := $pool.model }}
{{- $worker := $pool.worker }}
{{- $spans := gt (int $worker.hosts) 1 }}
{{- $tls := $root.Values.workerTls.secretName }}
{{- $disk := and $serves (float64 $worker.kvDiskGb) }}
{{- /* The weights' hashes are noted on the most lasting volume that can be written. */}}
{{- $cache := ternary (ternary "/kv" "/scratch" (not (empty $disk))) "/models" $model.readOnly -}}
metadata:
  {{- $component := ternary $pool.component $pool.rankComponent $serves }}
  {{- include "reprise.podMetadata" (list $root $component $worker (ternary 9400 0 $serves)) | nindent 2 }}
spec:
  {{- include "reprise.podSettings" (list $root $worker) | nindent 2 }}
  containers:
    - name: worker
      image: {{ $worker.image | quote }}
      command: [reprise-worker]
      args:
        - {{ printf "--model=%s" $model.name | quote }}
        - --device={{ if $worker.gpus }}cuda{{ else }}cpu{{ end }}
        - --drain-timeout={{ int $worker.drainSeconds }}s
        {{- include "reprise.parallelArgs" $worker | nindent 8 }}
        {{- /* Left out at the default, since a worker of 0.1.0 would refuse them. */}}
        {{- if eq $model.kvDtype "fp8" }}
        - --kv-dtype=fp8
        {{- end }}
        {{- if eq $model.activations "fp8" }}
        - --activations=fp8
        {{- end }}
        {{- with $model.drafter }}
        - {{ printf "--draft-model=%s" . | quote }}
        {{- end }}
        {{- if $spans }}
        - --rank=$(RANK)
        - "--leader={{ if $serves }}[::]{{ else }}$(LWS_LEADER_ADDRESS){{ end }}:50053"
        {{- end }}
        {{- if $serves }}
        - "--host=::"
        - --grpc-port=50052
        - --metrics-port=9400
        - --kv-host-gb={{ $worker.kvHostGb }}
        {{- with $model.servedName }}
        - {{ printf "--model-name=%s" . | quote }}
        {{- end }}
        {{- with $model.aliases }}
        - {{ printf "--model-aliases=%s" (join "," .) | quote }}
        {{- end }}
        {{- with $model.adapters }}
        - {{ printf "--adapters=%s" (join "," .) | quote }}
        {{- end }}
        {{- with $model.adapterRoot }}
        - {{ printf "--adapter-root=%s" . | quote }}
        {{- end }}
        {{- end }}
        {{- if $disk }}
        - --kv-dir=/kv/cache
        - --kv-disk-gb={{ $worker.kvDiskGb }}
        {{- end }}
        {{- if $tls }}
        {{- include "reprise.workerTlsArgs" . | nindent 8 }}
        {{- else }}
        - --allow-unauthenticated
        {{- end }}
        {{- include "reprise.args" $worker.extraArgs | indent 8 }}
      env:
        - {name: HF_HOME, value: /models}
        - {name: XDG_CACHE_HOME, value: {{ $cache }}/.cache}
        {{- with $model.hubTokenSecret }}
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
        {{- include "reprise.items" $worker.extraEnv | indent 8 }}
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
      resources: {{ include "reprise.workerResources" (list $worker (ternary $worker.kvHostGb 0 $serves)) }}
      {{- include "reprise.containerSecurity" . | nindent 6 }}
      volumeMounts:
        - {name: models, mountPath: /models, readOnly: {{ $model.readOnly }}}
        - {name: scratch, mountPath: /scratch}
        - {name: shm, mountPath: /dev/shm}
        {{- if $disk }}
        - {name: kv, mountPath: /kv}
        {{- end }}
        {{- if $tls }}
        - {name: worker-tls, mountPath: /etc/reprise/worker-tls, readOnly: true}
        {{- end }}
        {{- include "reprise.items" $worker.extraVolumeMounts | indent 8 }}
  volumes:
    - name: models
      {{- if $model.claimName }}
      persistentVolumeClaim: {claimName: {{ quote $model.claimName }}, readOnly: {{ $model.readOnly }}}
      {{- else if $model.readOnly }}
      {{- fail "model.readOnly needs a model.claimName that holds the model" }}
      {{- else }}
      emptyDir: {}
      {{- end }}
    - name: scratch
      emptyDir: {}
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
    {{- include "reprise.items" $worker.extraVolumes | indent 4 }}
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
