{{- if .Values.ingress.enabled }}
{{- $host := (required "ingress.enabled needs httpUrl, for the host." .Values.httpUrl | urlParse).hostname }}
{{- $scheme := include "scheme" . }}
{{- $usual := dict
  "alb.ingress.kubernetes.io/backend-protocol" (upper $scheme)
  "alb.ingress.kubernetes.io/healthcheck-path" "/healthz"
  "alb.ingress.kubernetes.io/healthcheck-protocol" (upper $scheme)
  "alb.ingress.kubernetes.io/target-type" "ip"
  "nginx.ingress.kubernetes.io/backend-protocol" (upper $scheme)
  "nginx.ingress.kubernetes.io/proxy-body-size" "0"
  "nginx.ingress.kubernetes.io/proxy-request-buffering" "off"
}}
# nginx is told to pass bodies on as they come: the service limits their size itself, and an ingest needs more than 1 MB.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ .Release.Name }}
  annotations: {{- mergeOverwrite $usual .Values.ingress.annotations | toYaml | nindent 4 }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ . }}
  {{- end }}
  tls:
    - hosts: [{{ quote $host }}]
      {{- with .Values.ingress.tlsSecret }}
      secretName: {{ . }}
      {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          {{- if (include "hasIntake" .) }}
          - path: /corpora
            pathType: Prefix
            backend: {service: {name: {{ .Release.Name }}-intake, port: {name: {{ $scheme }}}}}
          {{- end }}
          - path: /
            pathType: Prefix
            backend: {service: {name: {{ .Release.Name }}-http, port: {name: {{ $scheme }}}}}
{{- end }}
