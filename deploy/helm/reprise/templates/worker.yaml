{{- if and .Values.autoscaling.enabled .Values.extraModels }}
{{- fail "autoscaling follows the requests that wait for any model, so it cannot be used with extraModels" }}
{{- end }}
{{- range $pool := include "reprise.pools" . | fromJsonArray }}
{{- $worker := .worker }}
{{- $spans := gt (int $worker.hosts) 1 }}
{{- $kind := ternary "LeaderWorkerSet" "StatefulSet" $spans }}
{{- $api := ternary "leaderworkerset.x-k8s.io/v1" "apps/v1" $spans }}
{{- /* A LeaderWorkerSet makes a Service of its own name, so it cannot have the name of ours. */}}
{{- $identity := ternary (list $ .component "set") (list $ .component) $spans }}
---
apiVersion: {{ $api }}
kind: {{ $kind }}
metadata:
  {{- include "reprise.metadata" $identity | nindent 2 }}
spec:
  {{- if not $.Values.autoscaling.enabled }}
  replicas: {{ $worker.replicas }}
  {{- end }}
  {{- if $spans }}
  startupPolicy: LeaderCreated
  leaderWorkerTemplate:
    size: {{ $worker.hosts }}
    restartPolicy: RecreateGroupOnPodRestart
    leaderTemplate:
      {{- include "reprise.workerPod" (list $ $pool true) | nindent 6 }}
    workerTemplate:
      {{- include "reprise.workerPod" (list $ $pool false) | nindent 6 }}
  {{- else }}
  serviceName: {{ include "reprise.name" $ }}-{{ .component }}
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "reprise.selector" (list $ .component) | nindent 6 }}
  template:
    {{- include "reprise.workerPod" (list $ $pool true) | nindent 4 }}
  {{- if float64 $worker.kvDiskGb }}
  volumeClaimTemplates:
    - metadata: {name: kv}
      spec:
        {{- include "reprise.kvClaim" $worker | nindent 8 }}
  {{- end }}
  {{- end }}
{{- if $.Values.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "reprise.metadata" $identity | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: {{ $api }}
    kind: {{ $kind }}
    name: {{ (include "reprise.metadata" $identity | fromYaml).name }}
  minReplicas: {{ $.Values.autoscaling.minReplicas }}
  maxReplicas: {{ $.Values.autoscaling.maxReplicas }}
  metrics:
    - type: External
      external:
        metric:
          name: reprise_scheduler_requests_waiting
          selector:
            matchLabels: {app_kubernetes_io_instance: {{ quote $.Release.Name }}}
        target: {type: AverageValue, averageValue: {{ quote $.Values.autoscaling.waitingPerWorker }}}
  # An empty queue does not show how much room there is, and a worker takes its cache with it.
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 900
      policies:
        - {type: Pods, value: 1, periodSeconds: 600}
{{- end }}
{{- end }}
