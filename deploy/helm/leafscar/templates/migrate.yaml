{{- define "migration" -}}
restartPolicy: OnFailure
{{ include "leafscarPod" . }}
containers:
  - name: migrate
    image: {{ include "image" . }}
    args: [migrate]
    env:
      - name: LEAFSCAR_DATABASE_URL
        valueFrom: {secretKeyRef: {name: {{ .Values.secrets.owner }}, key: database-url}}
      {{- include "postgresTls" . | nindent 6 }}
    resources:
      requests: {cpu: 100m, memory: 256Mi}
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
    {{- with .Values.secrets.ca }}
    volumeMounts:
      - {name: ca, mountPath: /etc/leafscar/ca}
volumes:
  - {name: ca, secret: {secretName: {{ . }}}}
    {{- end }}
{{- end -}}
# The only pod that holds the schema owner's password. Until it is done, new replicas exit and old ones serve.
# A Job cannot be changed, so it takes none of the settings, and its name follows from what it is.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-migrate-{{ include "migration" . | sha256sum | trunc 8 }}
spec:
  ttlSecondsAfterFinished: 600
  template:
    spec:
      {{- include "migration" . | nindent 6 }}
