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
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # Else the Service named leafscar would set LEAFSCAR_* variables.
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
          image: leafscar
          envFrom:
            - configMapRef: {name: leafscar}
          env:
            - name: LEAFSCAR_DATABASE_URL
              valueFrom: {secretKeyRef: {name: leafscar, key: database-url}}
            - name: LEAFSCAR_ERASURE_DATABASE_URL
              valueFrom: {secretKeyRef: {name: leafscar, key: erasure-database-url}}
            - name: LEAFSCAR_OPENSEARCH_URL
              valueFrom: {secretKeyRef: {name: leafscar, key: opensearch-url}}
            - name: LEAFSCAR_MODEL_API_KEY
              valueFrom: {secretKeyRef: {name: leafscar, key: model-api-key}}
            - name: LEAFSCAR_ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: leafscar, key: admin-token, optional: true}}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: https, containerPort: 8080}
            - {name: metrics, containerPort: 9464}
          # Kubernetes' gRPC probe cannot speak TLS. The port opens only once a replica can serve.
          startupProbe: {tcpSocket: {port: grpc}, periodSeconds: 2, failureThreshold: 60}
          readinessProbe: {tcpSocket: {port: grpc}}
          livenessProbe: {httpGet: {port: metrics, path: /metrics}, timeoutSeconds: 5, failureThreshold: 6}
          lifecycle:
            preStop: {sleep: {seconds: 5}}  # To leave the Service before SIGTERM hands its runs over.
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: keys, mountPath: /data/keys}
            - {name: checkpoints, mountPath: /data/checkpoints}
            - {name: tls, mountPath: /etc/leafscar/tls}
            - {name: ca, mountPath: /etc/leafscar/ca}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: keys, secret: {secretName: leafscar-keys}}
        - {name: checkpoints, persistentVolumeClaim: {claimName: leafscar-checkpoints}}
        - {name: tls, secret: {secretName: leafscar-tls}}
        - {name: ca, secret: {secretName: leafscar-ca}}
        - {name: tmp, emptyDir: {}}
---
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
# JSON, MCP and the console. Point your ingress here: any replica serves any request.
apiVersion: v1
kind: Service
metadata:
  name: leafscar-http
spec:
  selector: {app.kubernetes.io/name: leafscar}
  ports:
    - {name: https, port: 443, targetPort: https, appProtocol: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: leafscar
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: leafscar}
---
# Every replica publishes checkpoints here. Whoever owns the database must not be able to write to it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: leafscar-checkpoints
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 50Gi}
