# The only pod that holds the schema owner's password. Replicas exit, and are restarted, until it is done.
apiVersion: batch/v1
kind: Job
metadata:
  name: leafscar-migrate
spec:
  ttlSecondsAfterFinished: 600  # A Job cannot be changed, so it makes way for the next release's.
  template:
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      enableServiceLinks: false  # Else the Service named leafscar would set LEAFSCAR_* variables.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: migrate
          image: leafscar
          args: [migrate]
          envFrom:
            - configMapRef: {name: leafscar}
          env:
            - name: LEAFSCAR_DATABASE_URL
              valueFrom: {secretKeyRef: {name: leafscar-owner, key: database-url}}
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
