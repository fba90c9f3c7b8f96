apiVersion: v1
kind: Service
metadata:
  {{- include "reprise.metadata" (list . "scheduler") | nindent 2 }}
  annotations: {{ toJson .Values.scheduler.serviceAnnotations }}
spec:
  type: {{ .Values.scheduler.serviceType }}
  selector:
    {{- include "reprise.selector" (list . "scheduler") | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: http, port: 8000, targetPort: http}
---
# For gRPC clients that balance their own calls over every replica, and for scrapers.
apiVersion: v1
kind: Service
metadata:
  {{- include "reprise.metadata" (list . "scheduler" "headless") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "reprise.selector" (list . "scheduler") | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: metrics, port: 9401, targetPort: metrics}
{{- range include "reprise.pools" . | fromJsonArray }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "reprise.metadata" (list $ .component) | nindent 2 }}
spec:
  clusterIP: None
  # Schedulers learn from a worker itself whether it is ready, sooner than DNS could tell them.
  publishNotReadyAddresses: true
  selector:
    {{- include "reprise.selector" (list $ .component) | nindent 4 }}
  ports:
    - {name: grpc, port: 50052, targetPort: grpc}
    - {name: metrics, port: 9400, targetPort: metrics}
{{- end }}
