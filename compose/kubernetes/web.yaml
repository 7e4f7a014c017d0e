# Not run: the tests check this file against the schemas of Kubernetes, and no cluster has had it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dispatcher-web
spec:
  replicas: 2
  selector:
    matchLabels: { app: dispatcher-web }
  template:
    metadata:
      labels: { app: dispatcher-web }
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
              - { key: token, path: token }
      terminationGracePeriodSeconds: 30
      containers:
        - name: web
          image: dispatcher-app:1
          command: [dispatcher, web]
          env:
            - { name: DISPATCHER_DB_FILE, value: /secrets/db }
            - { name: DISPATCHER_WEB_TOKEN_FILE, value: /secrets/token }
            - { name: DISPATCHER_WEB_HOST, value: 0.0.0.0 }
            - name: POD_NAMESPACE
              valueFrom: { fieldRef: { fieldPath: metadata.namespace } }
            - name: DISPATCHER_WEB_ALLOW_HOST
              value: "ops.example.com,dispatcher-web,dispatcher-web.$(POD_NAMESPACE),\
                dispatcher-web.$(POD_NAMESPACE).svc,dispatcher-web.$(POD_NAMESPACE).svc.cluster.local"
            - { name: DISPATCHER_WEB_PATH_PREFIX, value: /dispatcher }
            - { name: DISPATCHER_LOG_JSON, value: "true" }
          lifecycle:
            # Requests still arrive until every node has heard that the pod is stopping.
            preStop:
              exec: { command: [sleep, "5"] }
          ports:
            - { name: http, containerPort: 8080 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          volumeMounts:
            - { name: secrets, mountPath: /secrets, readOnly: true }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
---
apiVersion: v1
kind: Service
metadata:
  name: dispatcher-web
spec:
  selector: { app: dispatcher-web }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: dispatcher-web
spec:
  tls:
    - { hosts: [ops.example.com], secretName: ops-tls }
  rules:
    - host: ops.example.com
      http:
        paths:
          - path: /dispatcher
            pathType: Prefix
            backend:
              service:
                name: dispatcher-web
                port: { name: http }
