{{- $groups := list (list "scheduler") }}
{{- range include "reprise.pools" . | fromJsonArray }}
{{- $groups = append $groups (list .component .rankComponent) }}
{{- end }}
{{- range $groups }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "reprise.metadata" (list $ (first .)) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "reprise.labels" $ | nindent 6 }}
    matchExpressions:
      - key: app.kubernetes.io/component
        operator: In
        values: {{ toJson . }}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "reprise.metadata" (list . "scheduler") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "reprise.selector" (list . "scheduler") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: {{ toJson .Values.networkPolicy.clients }}
      ports: [{port: 50051}, {port: 8000}]
    # These metrics name tenants. With no scrapers named, only this namespace may read them.
    - from: {{ .Values.networkPolicy.scrapers | default (list (dict "podSelector" dict)) | toJson }}
      ports: [{port: 9401}]
---
# A worker trusts whoever reaches it, and ranks use ports of NCCL's choosing.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "reprise.metadata" (list . "worker") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "reprise.labels" . | nindent 6 }}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: NotIn, values: [scheduler]}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- include "reprise.labels" . | nindent 14 }}
    - from: {{ toJson .Values.networkPolicy.scrapers }}
      ports: [{port: 9400}]
{{- end }}
