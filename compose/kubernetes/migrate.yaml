# Not run: the tests check this file against the schemas of Kubernetes, and no cluster has had it.
# Creates or upgrades the store, and then applies the schedule file. Run it before each rollout.
apiVersion: batch/v1
kind: Job
metadata:
  name: dispatcher-migrate
spec:
  backoffLimit: 6
  template:
    spec:
      restartPolicy: Never
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      volumes:
        - name: secrets
          secret:
            secretName: dispatcher
            defaultMode: 0440
            items:
              - { key: db, path: db }
      initContainers:
        - name: migrate
          image: dispatcher-app:1
          command: [dispatcher, migrate]
          env:
            - { name: DISPATCHER_DB_FILE, value: /secrets/db }
          volumeMounts:
            - { name: secrets, mountPath: /secrets, readOnly: true }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
      containers:
        - name: apply
          image: dispatcher-app:1
          command: [dispatcher, apply, schedule.toml]
          env:
            - { name: DISPATCHER_DB_FILE, value: /secrets/db }
          volumeMounts:
            - { name: secrets, mountPath: /secrets, readOnly: true }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
