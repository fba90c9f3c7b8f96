{{- $monitoring := .Values.monitoring }}
{{- $metadata := include "reprise.metadata" (list . "monitoring") | fromYaml }}
{{- $_ := merge $metadata.labels $monitoring.labels }}
{{- if $monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{ toJson $metadata }}
spec:
  selector:
    matchLabels:
      {{- include "reprise.labels" . | nindent 6 }}
  # The autoscaler tells releases apart by this label.
  targetLabels: [app.kubernetes.io/instance]
  endpoints:
    - {port: metrics, interval: {{ quote $monitoring.interval }}}
{{- end }}
{{- if $monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ toJson $metadata }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
