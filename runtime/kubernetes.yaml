# One keyhop on each node that has the label keyhop=enabled. docs/deploy.md has the steps.
apiVersion: v1
kind: ConfigMap
metadata:
  name: keyhop
data:
  # One file for each node, named after it. An edit reaches the running pod, which reloads it.
  edge-01.yaml: |
    cameras:
      gate:
        url: rtsp://192.0.2.10/stream
        username: viewer
        password: ${CAMERA_PASSWORD}
        classes: [person, car]
    model:
      bundle: /bundle
    http:
      host: 0.0.0.0
      token: ${KEYHOP_TOKEN}
    sinks:
      mqtt:
        host: mosquitto
        prefix: keyhop/${NODE_NAME}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: keyhop
spec:
  selector:
    matchLabels: {app: keyhop}
  updateStrategy:
    # The old pod must end first: it holds the GPU and the state.
    rollingUpdate: {maxUnavailable: 10%, maxSurge: 0}
  template:
    metadata:
      labels: {app: keyhop}
    spec:
      nodeSelector: {keyhop: enabled}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      securityContext:
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # A hostPath is made for root, and fsGroup does not apply to it.
        - name: own-state
          image: keyhop:0.4.0-tensorrt
          command: [chown, "8420", /var/lib/keyhop]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/keyhop}
      containers:
        - name: keyhop
          image: keyhop:0.4.0-tensorrt
          args: [serve, /etc/keyhop/$(NODE_NAME).yaml]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          envFrom:
            - secretRef: {name: keyhop}
          ports:
            - {name: http, containerPort: 8420}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 6Gi, nvidia.com/gpu: "1"}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/keyhop, readOnly: true}
            - {name: bundle, mountPath: /bundle, readOnly: true}
            - {name: state, mountPath: /var/lib/keyhop}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: keyhop}
        # Engines do not move between GPUs, so each node has its own copy of the bundle.
        - name: bundle
          hostPath: {path: /opt/keyhop/bundle, type: Directory}
        - name: state
          hostPath: {path: /var/lib/keyhop, type: DirectoryOrCreate}
        - name: scratch
          emptyDir: {}
---
# Headless, so that Prometheus finds each pod.
apiVersion: v1
kind: Service
metadata:
  name: keyhop
spec:
  clusterIP: None
  selector: {app: keyhop}
  ports:
    - {name: http, port: 8420, targetPort: http}
