{{/* Short enough for the suffixes that controllers add. */}}
{{- define "reprise.name" -}}
{{ ternary .Release.Name (printf "%s-reprise" .Release.Name) (contains "reprise" .Release.Name) | trunc 36 | trimSuffix "-" }}
{{- end }}

{{- define "reprise.labels" -}}
app.kubernetes.io/name: reprise
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes (list ROOT COMPONENT). */}}
{{- define "reprise.selector" -}}
{{ include "reprise.labels" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes (list ROOT COMPONENT), and an optional suffix for the name. */}}
{{- define "reprise.metadata" -}}
{{- $root := first . -}}
name: {{ include "reprise.name" $root }}-{{ rest . | join "-" }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "reprise.selector" (slice . 0 2) | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{/*
Takes (list ROOT COMPONENT VALUES METRICS_PORT), the values being the scheduler's or a worker's. The
port is 0 for a pod that has no metrics.
*/}}
{{- define "reprise.podMetadata" -}}
{{- $values := index . 2 }}
{{- $annotations := deepCopy $values.podAnnotations }}
{{- with last . }}
{{- $annotations = merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString .)) }}
{{- end }}
{{- $labels := include "reprise.selector" (slice . 0 2) | fromYaml }}
{{- range $key, $_ := $values.podLabels }}
{{- if hasKey $labels $key }}
{{- fail (printf "podLabels cannot set %s, by which the chart selects its pods" $key) }}
{{- end }}
{{- end -}}
labels: {{ merge $labels $values.podLabels | toJson }}
annotations: {{ toJson $annotations }}
{{- end }}

{{- define "reprise.serviceAccount" -}}
{{- with .Values.serviceAccount }}
{{- .name | default (ternary (include "reprise.name" $) "default" .create) }}
{{- end }}
{{- end }}

{{/* Takes (list ROOT VALUES), the values being the scheduler's or a worker's. */}}
{{- define "reprise.podSettings" -}}
{{- $values := last . -}}
serviceAccountName: {{ include "reprise.serviceAccount" (first .) | quote }}
automountServiceAccountToken: false
enableServiceLinks: false
# The drain, and time to exit after it.
terminationGracePeriodSeconds: {{ add $values.drainSeconds 45 }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson (first .).Values.imagePullSecrets }}
{{- range $key := list "nodeSelector" "tolerations" "affinity" "priorityClassName" "runtimeClassName" }}
{{- with get $values $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes a list, and continues one that is indented by the caller. */}}
{{- define "reprise.items" -}}
{{- range . }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{/* As above, for words of a command. Helm itself would write the number 2000000 as 2e+06. */}}
{{- define "reprise.args" -}}
{{- range . }}
- {{ ternary . (toJson .) (kindIs "string" .) | toJson }}
{{- end }}
{{- end }}

{{- define "reprise.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "reprise.workerTlsArgs" -}}
- --worker-tls-cert=/etc/reprise/worker-tls/tls.crt
- --worker-tls-key=/etc/reprise/worker-tls/tls.key
- --worker-tls-ca=/etc/reprise/worker-tls/ca.crt
{{- end }}
