apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: {{ .Release.Name }}}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
        checksum/settings: {{ include (print .Template.BasePath "/settings.yaml") . | sha256sum }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      {{- include "leafscarPod" . | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: {{ .Release.Name }}}
      containers:
        - name: leafscar
          image: {{ include "image" . }}
          envFrom:
            - configMapRef: {name: {{ .Release.Name }}}
          env:
            {{- range $name, $key := dict "LEAFSCAR_DATABASE_URL" "database-url" "LEAFSCAR_ERASURE_DATABASE_URL" "erasure-database-url" "LEAFSCAR_OPENSEARCH_URL" "opensearch-url" }}
            - name: {{ $name }}
              valueFrom: {secretKeyRef: {name: {{ $.Values.secrets.service }}, key: {{ $key }}}}
            {{- end }}
            {{- range list "admin-token" "model-api-key" "chat-api-key" "embedder-api-key" "reranker-api-key" "oidc-client-secret" "stamp-url" "aws-access-key-id" "aws-secret-access-key" }}
            - name: {{ if not (hasPrefix "aws" .) }}LEAFSCAR_{{ end }}{{ upper . | replace "-" "_" }}
              valueFrom: {secretKeyRef: {name: {{ $.Values.secrets.service }}, key: {{ . }}, optional: true}}
            {{- end }}
            {{- include "postgresTls" . | nindent 12 }}
            {{- if .Values.secrets.ca }}
            - {name: LEAFSCAR_OPENSEARCH_CA_FILE, value: /etc/leafscar/ca/opensearch.crt}
            {{- end }}
            {{- if .Values.secrets.tls }}
            - {name: LEAFSCAR_TLS_CERT_FILE, value: /etc/leafscar/tls/tls.crt}
            - {name: LEAFSCAR_TLS_KEY_FILE, value: /etc/leafscar/tls/tls.key}
            {{- else }}
            - {name: LEAFSCAR_TLS_BY_PROXY, value: "true"}
            {{- end }}
            {{- if (include "hasIntake" .) }}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: LEAFSCAR_INTAKE_URL, value: "{{ include "scheme" . }}://{{ .Release.Name }}-intake.$(NAMESPACE).svc"}
            {{- if .Values.secrets.tls }}
            - {name: LEAFSCAR_INTAKE_CA_FILE, value: /etc/leafscar/intake/ca.crt}
            {{- end }}
            {{- end }}
            {{- if not (include "hasVolume" .) }}
            - {name: LEAFSCAR_CHECKPOINT_DIR, value: ""}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: web, containerPort: 8080}
            - {name: metrics, containerPort: 9464}
          # Only readiness asks /healthz. A restart would not help a replica that has halted or lost its database.
          startupProbe: {tcpSocket: {port: grpc}, periodSeconds: 2, failureThreshold: 60}
          {{- if .Values.settings.LEAFSCAR_TLS_CLIENT_CA_FILE }}
          readinessProbe: {tcpSocket: {port: grpc}}  # The kubelet has no client certificate.
          {{- else }}
          readinessProbe:
            httpGet: {port: web, path: /healthz, scheme: {{ include "scheme" . | upper }}}
            periodSeconds: 5
            timeoutSeconds: 4
          {{- end }}
          livenessProbe: {httpGet: {port: metrics, path: /metrics}, timeoutSeconds: 5, failureThreshold: 6}
          lifecycle:
            preStop: {sleep: {seconds: 5}}  # To leave the Service before SIGTERM hands its runs over.
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: keys, mountPath: /data/keys}
            - {name: tmp, mountPath: /tmp}
            {{- if include "hasVolume" . }}
            - {name: checkpoints, mountPath: /data/checkpoints}
            {{- end }}
            {{- range $name, $secret := pick .Values.secrets "tls" "ca" }}{{ if $secret }}
            - {name: {{ $name }}, mountPath: /etc/leafscar/{{ $name }}}
            {{- end }}{{ end }}
            {{- if and (include "hasIntake" .) .Values.secrets.tls }}
            - {name: intake, mountPath: /etc/leafscar/intake}
            {{- end }}
      volumes:
        {{- if and (include "hasIntake" .) .Values.secrets.tls }}
        - name: intake
          secret: {secretName: {{ .Values.secrets.intakeTls }}, items: [{key: ca.crt, path: ca.crt}], optional: true}
        {{- end }}
        - {name: keys, secret: {secretName: {{ .Values.secrets.keys }}}}
        - {name: tmp, emptyDir: {}}
        {{- if include "hasVolume" . }}
        - {name: checkpoints, persistentVolumeClaim: {claimName: {{ .Release.Name }}-checkpoints}}
        {{- end }}
        {{- range $name, $secret := pick .Values.secrets "tls" "ca" }}{{ if $secret }}
        - {name: {{ $name }}, secret: {secretName: {{ $secret }}}}
        {{- end }}{{ end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
  annotations: {{ toJson .Values.serviceAccountAnnotations }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  clusterIP: None  # A gRPC connection lasts, so clients balance over the replicas' own addresses.
  selector: {app.kubernetes.io/name: {{ .Release.Name }}}
  ports:
    - {name: grpc, port: 50051}
    - {name: metrics, port: 9464}
---
# JSON, MCP and the console. Point your ingress here: any replica serves any request.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-http
  {{- $scheme := include "scheme" . }}
  {{- $usual := dict
    "service.beta.kubernetes.io/aws-load-balancer-healthcheck-path" "/healthz"
    "service.beta.kubernetes.io/aws-load-balancer-healthcheck-protocol" $scheme
    "service.beta.kubernetes.io/azure-load-balancer-health-probe-request-path" "/healthz"
    "cloud.google.com/app-protocols" (dict $scheme (upper $scheme) | toJson)
  }}
  annotations: {{- mergeOverwrite $usual .Values.httpService.annotations | toYaml | nindent 4 }}
spec:
  type: {{ .Values.httpService.type }}
  selector: {app.kubernetes.io/name: {{ .Release.Name }}}
  ports:
    - {name: {{ $scheme }}, port: {{ eq $scheme "https" | ternary 443 80 }}, targetPort: web, appProtocol: {{ $scheme }}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: {{ .Release.Name }}}
{{- if include "hasVolume" . }}
---
# Every replica publishes checkpoints here. Whoever owns the database must not be able to write to it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ .Release.Name }}-checkpoints
  annotations: {helm.sh/resource-policy: keep}  # The proof of the ledger outlives a release.
spec:
  {{- with .Values.checkpoints.volume.storageClass }}
  storageClassName: {{ . }}
  {{- end }}
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: {{ .Values.checkpoints.volume.size }}}
{{- end }}
