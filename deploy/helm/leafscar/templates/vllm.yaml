{{- if .Values.vllm.enabled }}
{{- $name := include "vllm" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  progressDeadlineSeconds: 5400  # To pull the image, and then the hour that its startup probe allows.
  selector:
    matchLabels: {app.kubernetes.io/name: {{ $name }}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: {{ $name }}}
    spec:
      {{- include "pod" .Values.vllm | nindent 6 }}
      containers:
        - name: vllm
          image: {{ .Values.vllm.image }}
          args: [chromadb/context-1, --max-model-len=32768, --moe-backend=triton, --enable-prompt-tokens-details]
          env:
            - name: VLLM_API_KEY
              valueFrom: {secretKeyRef: {name: {{ .Values.secrets.service }}, key: model-api-key}}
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
        - {name: weights, persistentVolumeClaim: {claimName: {{ $name }}-weights}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
spec:
  selector: {app.kubernetes.io/name: {{ $name }}}
  ports:
    - {name: http, port: 8000}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}-weights
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Gi}
---
# vLLM's API key leaves some routes open, and a request that bypasses the service is on no record.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: {{ $name }}}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: {{ .Release.Name }}}
      ports: [{port: 8000}]
  egress:
    # To download the weights. Once they are on the volume, remove this rule and set HF_HUB_OFFLINE=1.
    - ports: [{port: 53, protocol: UDP}, {port: 53}, {port: 443}]
{{- end }}
