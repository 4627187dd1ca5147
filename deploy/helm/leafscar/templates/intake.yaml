{{- if (include "hasIntake" .) }}
{{- $scheme := include "scheme" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-intake
spec:
  replicas: {{ .Values.intake.replicas }}
  selector:
    matchLabels: {app.kubernetes.io/name: {{ .Release.Name }}-intake}
  template:
    metadata:
      labels: {app.kubernetes.io/name: {{ .Release.Name }}-intake}
    spec:
      {{- include "leafscarPod" . | nindent 6 }}
      containers:
        - name: intake
          image: {{ include "image" . }}
          args:
            - intake
            - --listen=0.0.0.0:8081
            {{- if .Values.secrets.tls }}
            - --tls-cert-file=/etc/leafscar/tls/tls.crt
            - --tls-key-file=/etc/leafscar/tls/tls.key
            {{- else }}
            - --tls-by-proxy
            {{- end }}
          env:
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: LEAFSCAR_ADDRESS, value: "{{ .Release.Name }}.$(NAMESPACE).svc:50051"}
            {{- if not .Values.secrets.tls }}
            - {name: LEAFSCAR_TLS, value: "false"}
            {{- else }}
            - {name: LEAFSCAR_CA_FILE, value: /etc/leafscar/tls/ca.crt}
            {{- end }}
          ports:
            - {name: web, containerPort: 8081}
          readinessProbe: {httpGet: {port: web, path: /healthz, scheme: {{ upper $scheme }}}, timeoutSeconds: 4}
          livenessProbe: {tcpSocket: {port: web}, failureThreshold: 6}
          resources: {{ toJson .Values.intake.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.secrets.tls }}
            - {name: tls, mountPath: /etc/leafscar/tls}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if .Values.secrets.tls }}
        - {name: tls, secret: {secretName: {{ .Values.secrets.intakeTls }}}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-intake
spec:
  selector: {app.kubernetes.io/name: {{ .Release.Name }}-intake}
  ports:
    - {name: {{ $scheme }}, port: {{ eq $scheme "https" | ternary 443 80 }}, targetPort: web, appProtocol: {{ $scheme }}}
{{- end }}
