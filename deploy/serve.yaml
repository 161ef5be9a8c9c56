# Three nodes of one database. Set the image and the URL, give the service account access
# to the bucket, and run:
#   openssl rand -hex 32 | kubectl create secret generic slatekv-token --from-file=token=/dev/stdin
#   kubectl create secret tls slatekv-tls --cert=cert.pem --key=key.pem   # for the Service's name
#   kubectl apply -f deploy/serve.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: slatekv
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: slatekv
spec:
  replicas: 3
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: slatekv
  template:
    metadata:
      labels:
        app.kubernetes.io/name: slatekv
    spec:
      serviceAccountName: slatekv
      terminationGracePeriodSeconds: 45 # the delay, 15 s for calls, and 20 s to hand over
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: slatekv
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: serve
          image: registry.example.com/slatekv:latest
          args:
            - serve
            - s3://bucket/app
            - --listen=0.0.0.0:7480
            - --peer-listen=[$(POD_IP)]:7481
            - --token-file=/token/token
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            - --drain-delay=5s
          env:
            - name: SLATEKV_LOG_FORMAT
              value: json
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
          envFrom:
            # Such as AWS_REGION, and keys if the service account has no cloud identity.
            - secretRef:
                name: slatekv-store
                optional: true
          ports:
            - name: clients
              containerPort: 7480
            - name: peers
              containerPort: 7481
          startupProbe: # the first node may have a WAL to replay
            httpGet: {path: /healthz, port: clients, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: clients, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: clients, scheme: HTTPS}
            periodSeconds: 20
            timeoutSeconds: 10
          resources: # for the default memory, cache_ram and --max-request
            requests:
              cpu: 500m
              memory: 1Gi
            limits:
              memory: 3Gi
          volumeMounts:
            - {name: token, mountPath: /token, readOnly: true}
            - {name: tls, mountPath: /tls, readOnly: true}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      volumes:
        - name: token
          secret: {secretName: slatekv-token}
        - name: tls
          secret: {secretName: slatekv-tls}
---
apiVersion: v1
kind: Service
metadata:
  name: slatekv
spec:
  selector:
    app.kubernetes.io/name: slatekv
  ports:
    - name: clients
      port: 7480
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: slatekv
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: slatekv
