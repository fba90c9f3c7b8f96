{{- $name := include "reprise.name" . }}
{{- $tls := .Values.tls.secretName }}
{{- $secrets := dict "tls" $tls "worker-tls" .Values.workerTls.secretName }}
{{- if not .Values.tenants.allowUnauthenticated }}
{{- $_ := set $secrets "tenants" (required "set tenants.secretName or tenants.allowUnauthenticated" .Values.tenants.secretName) }}
{{- end }}
{{- $addresses := list }}
{{- $startup := 0 }}
{{- range include "reprise.pools" . | fromJsonArray }}
{{- $addresses = append $addresses (printf "dns:///%s-%s.%s.svc:50052" $name .component $.Release.Namespace) }}
{{- $startup = max $startup .worker.startupSeconds }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "reprise.metadata" (list . "scheduler") | nindent 2 }}
spec:
  replicas: {{ .Values.scheduler.replicas }}
  # A scheduler is not ready until a worker is, which must first get a node and its image.
  progressDeadlineSeconds: {{ add $startup 600 }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "reprise.selector" (list . "scheduler") | nindent 6 }}
  template:
    metadata:
      {{- include "reprise.podMetadata" (list . "scheduler" .Values.scheduler 9401) | nindent 6 }}
    spec:
      {{- include "reprise.podSettings" (list . .Values.scheduler) | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "reprise.selector" (list . "scheduler") | nindent 14 }}
      containers:
        - name: scheduler
          image: {{ .Values.scheduler.image | quote }}
          command: [reprise-scheduler]
          args:
            - "--host=::"
            - --grpc-port=50051
            - --http-port=8000
            - --metrics-port=9401
            - --worker-addresses={{ join "," $addresses }}
            - --max-connection-age={{ .Values.scheduler.maxConnectionAge }}
            - --drain-timeout={{ .Values.scheduler.drainSeconds }}s
            {{- with .Values.scheduler.auditRate }}
            - --audit-rate={{ . }}
            {{- end }}
            {{- if .Values.scheduler.receiptsClaim }}
            - --receipts=/var/lib/reprise/receipts
            - --private-adapters-file=/var/lib/reprise/private-adapters
            {{- end }}
            {{- if $secrets.tenants }}
            - --tenants=/etc/reprise/tenants/tenants.json
            {{- else }}
            - --allow-unauthenticated
            {{- end }}
            {{- if $tls }}
            - --tls-cert=/etc/reprise/tls/tls.crt
            - --tls-key=/etc/reprise/tls/tls.key
            {{- end }}
            {{- if .Values.workerTls.secretName }}
            {{- include "reprise.workerTlsArgs" . | nindent 12 }}
            - --worker-tls-name={{ .Values.workerTls.serverName }}
            {{- end }}
            {{- include "reprise.args" .Values.scheduler.extraArgs | indent 12 }}
          env: {{ toJson .Values.scheduler.extraEnv }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 8000}
            - {name: metrics, containerPort: 9401}
          # The kubelet's gRPC probes cannot speak TLS.
          readinessProbe:
            {{- if $tls }}
            httpGet: {port: 8000, path: /readyz, scheme: HTTPS}
            {{- else }}
            grpc: {port: 50051}
            {{- end }}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            {{- if $tls }}
            httpGet: {port: 8000, path: /healthz, scheme: HTTPS}
            {{- else }}
            grpc: {port: 50051, service: liveness}
            {{- end }}
            timeoutSeconds: 5
          # Go on taking requests until every node has dropped this pod from the Service.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          resources: {{ toJson .Values.scheduler.resources }}
          {{- include "reprise.containerSecurity" . | nindent 10 }}
          volumeMounts:
            {{- range $volume, $secret := $secrets }}
            {{- if $secret }}
            - {name: {{ $volume }}, mountPath: /etc/reprise/{{ $volume }}, readOnly: true}
            {{- end }}
            {{- end }}
            {{- if .Values.scheduler.receiptsClaim }}
            - {name: receipts, mountPath: /var/lib/reprise}
            {{- end }}
            {{- include "reprise.items" .Values.scheduler.extraVolumeMounts | indent 12 }}
      volumes:
        {{- range $volume, $secret := $secrets }}
        {{- if $secret }}
        - name: {{ $volume }}
          secret: {secretName: {{ quote $secret }}}
        {{- end }}
        {{- end }}
        {{- with .Values.scheduler.receiptsClaim }}
        - name: receipts
          persistentVolumeClaim: {claimName: {{ quote . }}}
        {{- end }}
        {{- include "reprise.items" .Values.scheduler.extraVolumes | indent 8 }}
