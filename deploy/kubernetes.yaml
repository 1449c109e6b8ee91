---
# Source: lorascope/templates/disruption-budget.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: lorascope
  labels:
    app.kubernetes.io/name: lorascope
    app.kubernetes.io/instance: "lorascope"
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: lorascope
      app.kubernetes.io/instance: "lorascope"

---
# Source: lorascope/templates/config.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: lorascope
  labels:
    app.kubernetes.io/name: lorascope
    app.kubernetes.io/instance: "lorascope"
    app.kubernetes.io/version: "0.1.0"
data:
  config.yaml: |
    drain-seconds: 120
    host: 0.0.0.0
    model: HuggingFaceTB/SmolVLM-256M-Instruct
    port: 8000
    tensor-parallel-size: 1

---
# Source: lorascope/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: lorascope
  labels:
    app.kubernetes.io/name: lorascope
    app.kubernetes.io/instance: "lorascope"
    app.kubernetes.io/version: "0.1.0"
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: lorascope
    app.kubernetes.io/instance: "lorascope"
    app.kubernetes.io/component: server
  ports:
    - {name: http, port: 8000, targetPort: http}

---
# Source: lorascope/templates/workload.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lorascope
  labels:
    app.kubernetes.io/name: lorascope
    app.kubernetes.io/instance: "lorascope"
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  progressDeadlineSeconds: 1200
  strategy:
    # With several replicas, an update goes on even where no GPU is free for an extra pod.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: lorascope
      app.kubernetes.io/instance: "lorascope"
      app.kubernetes.io/component: server
  template:
    metadata:
      labels:
        app.kubernetes.io/name: lorascope
        app.kubernetes.io/instance: "lorascope"
        app.kubernetes.io/component: server
      annotations:
        checksum/config: 271a5a1f1d6199c1fbce967247d3a3a04bd22823dd27d7ae30bbe48f63c59808
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 160
      securityContext:
        runAsNonRoot: true
        runAsUser: 2000
        runAsGroup: 0
        fsGroup: 2000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: lorascope
          image: "lorascope:0.1.0-gpu"
          imagePullPolicy: IfNotPresent
          args:
            - --config=/etc/lorascope/config.yaml
          env:
            - {name: HOME, value: /cache}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 1
            failureThreshold: 3
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 1
            failureThreshold: 6
          lifecycle:
            preStop:
              sleep: {seconds: 20}
          resources:
            limits:
              memory: 32Gi
              nvidia.com/gpu: 1
            requests:
              cpu: "4"
              memory: 16Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/lorascope, readOnly: true}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: config
          configMap: {name: lorascope}
        - name: cache
          emptyDir: {}
        - name: tmp
          emptyDir: {}
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 2Gi}
