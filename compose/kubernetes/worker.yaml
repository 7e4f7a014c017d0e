# Not run: the tests check this file against the schemas of Kubernetes, and no cluster has had it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dispatcher-worker
spec:
  # The autoscaler below sets the number of replicas.
  selector:
    matchLabels: { app: dispatcher-worker }
  template:
    metadata:
      labels: { app: dispatcher-worker }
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
              - { key: broker, path: broker }
      # On SIGTERM a worker finishes its jobs. It hands back those that outlast its stop timeout,
      # which must end before this does.
      terminationGracePeriodSeconds: 300
      containers:
        - name: worker
          image: dispatcher-app:1
          command: [dispatcher, worker, jobs]
          env:
            - { name: DISPATCHER_BROKER_FILE, value: /secrets/broker }
            - { name: DISPATCHER_WORKER_QUEUE, value: default }
            - { name: DISPATCHER_WORKER_CONCURRENCY, value: "4" }
            - { name: DISPATCHER_WORKER_STOP_TIMEOUT, value: 270s }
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
            requests: { cpu: "1", memory: 256Mi }
---
# This needs the rule in adapter-values.yaml, which turns the schedulers' metrics into this one.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: dispatcher-worker
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: dispatcher-worker }
  minReplicas: 1
  maxReplicas: 20
  metrics:
    - type: External
      external:
        metric:
          name: dispatcher_due_runs
          selector:
            matchLabels: { queue: default }
        # This is a worker's concurrency.
        target: { type: AverageValue, averageValue: "4" }
