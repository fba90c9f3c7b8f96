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

{{/* Takes (list ROOT VALUES), the values being the scheduler's or the worker's. */}}
{{- define "reprise.podSettings" -}}
automountServiceAccountToken: false
enableServiceLinks: false
# The drain, and time to exit after it.
terminationGracePeriodSeconds: {{ add (last .).drainSeconds 45 }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson (first .).Values.imagePullSecrets }}
nodeSelector: {{ toJson (last .).nodeSelector }}
tolerations: {{ toJson (last .).tolerations }}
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
