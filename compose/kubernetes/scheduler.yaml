# Not run: the tests check this file against the schemas of Kubernetes, and no cluster has had it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dispatcher-scheduler
spec:
  replicas: 2
  selector:
    matchLabels: { app: dispatcher-scheduler }
  template:
    metadata:
      labels: { app: dispatcher-scheduler }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9100" }
    spec:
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
              - { key: broker, path: broker }
      terminationGracePeriodSeconds: 60
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: dispatcher-scheduler }
      containers:
        - name: scheduler
          image: dispatcher-app:1
          command: [dispatcher, run]
          env:
            - { name: DISPATCHER_DB_FILE, value: /secrets/db }
            - { name: DISPATCHER_BROKER_FILE, value: /secrets/broker }
            - { name: DISPATCHER_MONITOR_HOST, value: 0.0.0.0 }
            - { name: DISPATCHER_MONITOR_PORT, value: "9100" }
            - { name: DISPATCHER_LOG_JSON, value: "true" }
          ports:
            - { name: monitor, containerPort: 9100 }
          startupProbe:
            httpGet: { path: /healthz, port: monitor }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: monitor }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: monitor }
            timeoutSeconds: 5
          volumeMounts:
            - { name: secrets, mountPath: /secrets, readOnly: true }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          resources:
            requests: { cpu: 250m, memory: 256Mi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: dispatcher-scheduler
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: dispatcher-scheduler }
