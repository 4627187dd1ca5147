# Made from deploy/helm/leafscar, by `python -m tests.deploy.manifests`.
---
# Source: leafscar/templates/intake.yaml
apiVersion: v1
kind: Service
metadata:
  name: leafscar-intake
spec:
  selector: {app.kubernetes.io/name: leafscar-intake}
  ports:
    - {name: https, port: 443, targetPort: web, appProtocol: https}
---
# Source: leafscar/templates/intake.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: leafscar-intake
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: leafscar-intake}
  template:
    metadata:
      labels: {app.kubernetes.io/name: leafscar-intake}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # Else a Service named leafscar or vllm would set variables that those programs read.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: intake
          image: leafscar:0.3.0
          args:
            - intake
            - --listen=0.0.0.0:8081
            - --tls-cert-file=/etc/leafscar/tls/tls.crt
            - --tls-key-file=/etc/leafscar/tls/tls.key
          env:
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: LEAFSCAR_ADDRESS, value: "leafscar.$(NAMESPACE).svc:50051"}
            - {name: LEAFSCAR_CA_FILE, value: /etc/leafscar/tls/ca.crt}
          ports:
            - {name: web, containerPort: 8081}
          readinessProbe: {httpGet: {port: web, path: /healthz, scheme: HTTPS}, timeoutSeconds: 4}
          livenessProbe: {tcpSocket: {port: web}, failureThreshold: 6}
          resources: {"limits":{"memory":"4Gi"},"requests":{"cpu":"250m","memory":"512Mi"}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: tls, mountPath: /etc/leafscar/tls}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: tls, secret: {secretName: leafscar-intake-tls}}
---
# Source: leafscar/templates/migrate.yaml
# The only pod that holds the schema owner's password. Until it is done, new replicas exit and old ones serve.
# A Job cannot be changed, so it takes none of the settings, and its name follows from what it is.
apiVersion: batch/v1
kind: Job
metadata:
  name: leafscar-migrate-78d809b7
spec:
  ttlSecondsAfterFinished: 600
  template:
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      enableServiceLinks: false  # Else a Service named leafscar or vllm would set variables that those programs read.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: migrate
          image: leafscar:0.3.0
          args: [migrate]
          env:
            - name: LEAFSCAR_DATABASE_URL
              valueFrom: {secretKeyRef: {name: leafscar-owner, key: database-url}}
            - {name: PGSSLMODE, value: verify-full}
            - {name: PGSSLROOTCERT, value: /etc/leafscar/ca/postgres.crt}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: ca, mountPath: /etc/leafscar/ca}
      volumes:
        - {name: ca, secret: {secretName: leafscar-ca}}

---
# Source: leafscar/templates/service.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: leafscar
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: leafscar}
---
# Source: leafscar/templates/service.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: leafscar
  annotations: {}
---
# Source: leafscar/templates/service.yaml
# Every replica publishes checkpoints here. Whoever owns the database must not be able to write to it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: leafscar-checkpoints
  annotations: {helm.sh/resource-policy: keep}  # The proof of the ledger outlives a release.
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 50Gi}
---
# Source: leafscar/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: leafscar
spec:
  clusterIP: None  # A gRPC connection lasts, so clients balance over the replicas' own addresses.
  selector: {app.kubernetes.io/name: leafscar}
  ports:
    - {name: grpc, port: 50051}
    - {name: metrics, port: 9464}
---
# Source: leafscar/templates/service.yaml
# JSON, MCP and the console. Point your ingress here: any replica serves any request.
apiVersion: v1
kind: Service
metadata:
  name: leafscar-http
  annotations:
    cloud.google.com/app-protocols: '{"https":"HTTPS"}'
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-path: /healthz
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-protocol: https
    service.beta.kubernetes.io/azure-load-balancer-health-probe-request-path: /healthz
spec:
  type: ClusterIP
  selector: {app.kubernetes.io/name: leafscar}
  ports:
    - {name: https, port: 443, targetPort: web, appProtocol: https}
---
# Source: leafscar/templates/service.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: leafscar
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: leafscar}
  template:
    metadata:
      labels: {app.kubernetes.io/name: leafscar}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
        checksum/settings: ae5abb4ce4d569f0b92aac7e83583d06bccddc7895d51f545fa1773d38e70e43
    spec:
      serviceAccountName: leafscar
      automountServiceAccountToken: false
      enableServiceLinks: false  # Else a Service named leafscar or vllm would set variables that those programs read.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: leafscar}
      containers:
        - name: leafscar
          image: leafscar:0.3.0
          envFrom:
            - configMapRef: {name: leafscar}
          env:
            - name: LEAFSCAR_DATABASE_URL
              valueFrom: {secretKeyRef: {name: leafscar, key: database-url}}
            - name: LEAFSCAR_ERASURE_DATABASE_URL
              valueFrom: {secretKeyRef: {name: leafscar, key: erasure-database-url}}
            - name: LEAFSCAR_OPENSEARCH_URL
              valueFrom: {secretKeyRef: {name: leafscar, key: opensearch-url}}
            - name: LEAFSCAR_ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: leafscar, key: admin-token, optional: true}}
            - name: LEAFSCAR_MODEL_API_KEY
              valueFrom: {secretKeyRef: {name: leafscar, key: model-api-key, optional: true}}
            - name: LEAFSCAR_CHAT_API_KEY
              valueFrom: {secretKeyRef: {name: leafscar, key: chat-api-key, optional: true}}
            - name: LEAFSCAR_EMBEDDER_API_KEY
              valueFrom: {secretKeyRef: {name: leafscar, key: embedder-api-key, optional: true}}
            - name: LEAFSCAR_RERANKER_API_KEY
              valueFrom: {secretKeyRef: {name: leafscar, key: reranker-api-key, optional: true}}
            - name: LEAFSCAR_OIDC_CLIENT_SECRET
              valueFrom: {secretKeyRef: {name: leafscar, key: oidc-client-secret, optional: true}}
            - name: LEAFSCAR_STAMP_URL
              valueFrom: {secretKeyRef: {name: leafscar, key: stamp-url, optional: true}}
            - name: AWS_ACCESS_KEY_ID
              valueFrom: {secretKeyRef: {name: leafscar, key: aws-access-key-id, optional: true}}
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom: {secretKeyRef: {name: leafscar, key: aws-secret-access-key, optional: true}}
            - {name: PGSSLMODE, value: verify-full}
            - {name: PGSSLROOTCERT, value: /etc/leafscar/ca/postgres.crt}
            - {name: LEAFSCAR_OPENSEARCH_CA_FILE, value: /etc/leafscar/ca/opensearch.crt}
            - {name: LEAFSCAR_TLS_CERT_FILE, value: /etc/leafscar/tls/tls.crt}
            - {name: LEAFSCAR_TLS_KEY_FILE, value: /etc/leafscar/tls/tls.key}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: LEAFSCAR_INTAKE_URL, value: "https://leafscar-intake.$(NAMESPACE).svc"}
            - {name: LEAFSCAR_INTAKE_CA_FILE, value: /etc/leafscar/intake/ca.crt}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: web, containerPort: 8080}
            - {name: metrics, containerPort: 9464}
          # Only readiness asks /healthz. A restart would not help a replica that has halted or lost its database.
          startupProbe: {tcpSocket: {port: grpc}, periodSeconds: 2, failureThreshold: 60}
          readinessProbe:
            httpGet: {port: web, path: /healthz, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 4
          livenessProbe: {httpGet: {port: metrics, path: /metrics}, timeoutSeconds: 5, failureThreshold: 6}
          lifecycle:
            preStop: {sleep: {seconds: 5}}  # To leave the Service before SIGTERM hands its runs over.
          resources: {"limits":{"memory":"2Gi"},"requests":{"cpu":"1","memory":"1Gi"}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: keys, mountPath: /data/keys}
            - {name: tmp, mountPath: /tmp}
            - {name: checkpoints, mountPath: /data/checkpoints}
            - {name: ca, mountPath: /etc/leafscar/ca}
            - {name: tls, mountPath: /etc/leafscar/tls}
            - {name: intake, mountPath: /etc/leafscar/intake}
      volumes:
        - name: intake
          secret: {secretName: leafscar-intake-tls, items: [{key: ca.crt, path: ca.crt}], optional: true}
        - {name: keys, secret: {secretName: leafscar-keys}}
        - {name: tmp, emptyDir: {}}
        - {name: checkpoints, persistentVolumeClaim: {claimName: leafscar-checkpoints}}
        - {name: ca, secret: {secretName: leafscar-ca}}
        - {name: tls, secret: {secretName: leafscar-tls}}
---
# Source: leafscar/templates/vllm.yaml
# vLLM's API key leaves some routes open, and a request that bypasses the service is on no record.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: vllm
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: vllm}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: leafscar}
      ports: [{port: 8000}]
  egress:
    # To download the weights. Once they are on the volume, remove this rule and set HF_HUB_OFFLINE=1.
    - ports: [{port: 53, protocol: UDP}, {port: 53}, {port: 443}]
---
# Source: leafscar/templates/vllm.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: vllm-weights
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Gi}
---
# Source: leafscar/templates/vllm.yaml
apiVersion: v1
kind: Service
metadata:
  name: vllm
spec:
  selector: {app.kubernetes.io/name: vllm}
  ports:
    - {name: http, port: 8000}
---
# Source: leafscar/templates/vllm.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
spec:
  replicas: 1
  strategy: {type: Recreate}
  progressDeadlineSeconds: 5400  # To pull the image, and then the hour that its startup probe allows.
  selector:
    matchLabels: {app.kubernetes.io/name: vllm}
  template:
    metadata:
      labels: {app.kubernetes.io/name: vllm}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # Else a Service named leafscar or vllm would set variables that those programs read.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.33.0
          args: [chromadb/context-1, --max-model-len=32768, --moe-backend=triton, --enable-prompt-tokens-details]
          env:
            - name: VLLM_API_KEY
              valueFrom: {secretKeyRef: {name: leafscar, key: model-api-key}}
            - {name: VLLM_USE_DEEP_GEMM, value: "0"}
            - {name: VLLM_NO_USAGE_STATS, value: "1"}
            - {name: VLLM_HOST_IP, value: 127.0.0.1}  # For its own workers. Else it probes the route to a public address.
            - {name: HF_HUB_DISABLE_TELEMETRY, value: "1"}
            - {name: HF_HOME, value: /weights}
            # The image has no such user, and its compilers want a name and a home to cache in.
            - {name: HOME, value: /weights/home}
            - {name: USER, value: vllm}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe: {httpGet: {port: http, path: /health}, periodSeconds: 10, failureThreshold: 360}
          readinessProbe: {httpGet: {port: http, path: /health}}
          livenessProbe: {httpGet: {port: http, path: /health}, failureThreshold: 6}
          resources:
            requests: {cpu: "4", memory: 32Gi}
            limits: {nvidia.com/gpu: "1"}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: weights, mountPath: /weights}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: weights, persistentVolumeClaim: {claimName: vllm-weights}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
