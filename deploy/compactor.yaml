# Standalone compactors. Set the image and the URLs, give the service account access
# to the bucket, and run: kubectl apply -f deploy/compactor.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: slatekv-compactor
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: slatekv-compactor
spec:
  replicas: 2 # they share the jobs, so add more when compaction debt grows
  selector:
    matchLabels:
      app.kubernetes.io/name: slatekv-compactor
  template:
    metadata:
      labels:
        app.kubernetes.io/name: slatekv-compactor
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      serviceAccountName: slatekv-compactor
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: compactor
          image: registry.example.com/slatekv:latest
          args:
            - compactor
            - --listen=0.0.0.0:9090
            - --jobs=2
            - s3://bucket/app
          env:
            - name: SLATEKV_LOG_FORMAT
              value: json
          envFrom:
            # Such as AWS_REGION, and keys if the service account has no cloud identity.
            - secretRef:
                name: slatekv-store
                optional: true
          ports:
            - name: http
              containerPort: 9090
          # /healthz fails while any database's store is out of reach. That should stop
          # a rollout, but a restart would mend nothing and interrupt the other databases.
          readinessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 10
          livenessProbe:
            httpGet:
              path: /metrics
              port: http
            periodSeconds: 20
            timeoutSeconds: 10
          resources: # a job takes about a core, and more memory as tables grow with the database
            requests:
              cpu: 500m
              memory: 512Mi
            limits:
              cpu: "2"
              memory: 2Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
