apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: vllm}
  template:
    metadata:
      labels: {app.kubernetes.io/name: vllm}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # Else the Service named vllm would set VLLM_PORT, which vLLM reads.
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
          ports:
            - {name: http, containerPort: 8000}
          startupProbe: {httpGet: {port: http, path: /health}, periodSeconds: 10, failureThreshold: 360}
          readinessProbe: {httpGet: {port: http, path: /health}}
          livenessProbe: {httpGet: {port: http, path: /health}, failureThreshold: 6}
          resources:
            requests: {cpu: "4", memory: 32Gi}
            limits: {nvidia.com/gpu: "1"}
          volumeMounts:
            - {name: weights, mountPath: /weights}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: weights, persistentVolumeClaim: {claimName: vllm-weights}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
---
apiVersion: v1
kind: Service
metadata:
  name: vllm
spec:
  selector: {app.kubernetes.io/name: vllm}
  ports:
    - {name: http, port: 8000}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: vllm-weights
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Gi}
---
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
