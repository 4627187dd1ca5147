{{- $given := dict
  "LEAFSCAR_HTTP_URL" .Values.httpUrl
  "LEAFSCAR_CHECKPOINT_URL" .Values.checkpoints.url
  "LEAFSCAR_CHECKPOINT_LOCK_DAYS" .Values.checkpoints.lockDays
  "LEAFSCAR_S3_ENDPOINT_URL" .Values.checkpoints.endpoint
  "AWS_DEFAULT_REGION" .Values.checkpoints.region
  "LEAFSCAR_OIDC_ISSUER" .Values.oidc.issuer
  "LEAFSCAR_OIDC_AUDIENCE" (and .Values.oidc.issuer .Values.oidc.audience)
  "LEAFSCAR_OIDC_CLIENT_ID" .Values.oidc.clientId
  "LEAFSCAR_MODEL_URL" (and .Values.vllm.enabled (printf "http://%s:8000" (include "vllm" .)))
}}
{{- if and .Values.oidc.clientId (not (and .Values.httpUrl .Values.oidc.issuer)) }}
{{- fail "oidc.clientId needs oidc.issuer, and httpUrl, to which the issuer sends people back." }}
{{- end }}
{{- if and (ne .Values.httpService.type "ClusterIP") (not .Values.secrets.tls) (not .Values.httpService.annotations) }}
{{- fail "This httpService.type would expose plain HTTP. Set secrets.tls, or annotations that give the load balancer a certificate." }}
{{- end }}
{{- $settings := deepCopy .Values.settings }}
{{- range $name, $value := $given }}
{{- if and $value (not (hasKey $settings $name)) }}{{ $_ := set $settings $name $value }}{{ end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  {{- range $name, $value := $settings }}
  {{ $name }}: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
  {{- else }} {}
  {{- end }}
