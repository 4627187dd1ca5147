{{- define "image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "vllm" -}}
{{ .Values.vllm.name | default (printf "%s-vllm" .Release.Name) }}
{{- end }}

{{- define "scheme" -}}
{{ .Values.secrets.tls | empty | ternary "http" "https" }}
{{- end }}

{{/* Under mutual TLS the intake would need a client certificate, and the chart has none to give it. */}}
{{- define "hasIntake" -}}
{{ if and .Values.intake.enabled (not .Values.settings.LEAFSCAR_TLS_CLIENT_CA_FILE) }}true{{ end }}
{{- end }}

{{- define "hasVolume" -}}
{{ if or (not .Values.checkpoints.url) .Values.checkpoints.volume.keep }}true{{ end }}
{{- end }}

{{/* What the restricted Pod Security Standard asks of a pod. It takes the values that say where the pod may run. */}}
{{- define "pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false  # Else a Service named leafscar or vllm would set variables that those programs read.
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with .nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with .tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* What the replicas and the migration have in common. */}}
{{- define "leafscarPod" -}}
{{ include "pod" .Values }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "postgresTls" -}}
- {name: PGSSLMODE, value: {{ .Values.postgresSslMode }}}
{{- if .Values.secrets.ca }}
- {name: PGSSLROOTCERT, value: /etc/leafscar/ca/postgres.crt}
{{- else if hasPrefix "verify" .Values.postgresSslMode }}
- {name: PGSSLROOTCERT, value: /etc/ssl/certs/ca-certificates.crt}
{{- end }}
{{- end }}
