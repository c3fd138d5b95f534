# Three servers with two copies of each shard, and an etcd of three members.
# docs/operations/deployment.md tells how to make the two images and the three secrets.

apiVersion: v1
kind: Service
metadata: {name: rowbank}
spec:
  clusterIP: None
  publishNotReadyAddresses: true # The servers find one another by these names.
  selector: {app: rowbank}
  ports:
    - {name: grpc, port: 7420}
    - {name: https, port: 7421}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: rowbank}
spec:
  serviceName: rowbank
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: rowbank}
  template:
    metadata:
      labels: {app: rowbank}
    spec:
      enableServiceLinks: false # Their variables would begin with ROWBANK_ too.
      terminationGracePeriodSeconds: 120
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      affinity:
        podAntiAffinity: # Rowbank takes each server for a machine of its own.
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: rowbank}
      containers:
        - name: server
          image: rowbank
          imagePullPolicy: IfNotPresent
          command:
            - rowbank-server
            - --listen=0.0.0.0:7420
            - --http=0.0.0.0:7421
            - --advertise=$(POD).rowbank:7420
            - --data=/data/rowbank
            - --memory=3GiB
            - --replicas=2
            - --rebuild-after=5m
            - --etcd=rowbank-etcd-0.rowbank-etcd:2379,rowbank-etcd-1.rowbank-etcd:2379,rowbank-etcd-2.rowbank-etcd:2379
            - --etcd-ca=/secrets/etcd/ca.pem
            - --etcd-cert=/secrets/etcd/client.pem
            - --etcd-key=/secrets/etcd/client.key
            - --tls-cert=/secrets/rowbank/server.pem
            - --tls-key=/secrets/rowbank/server.key
            - --tokens=/secrets/rowbank/tokens
          env:
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            # The first two are for the server and the CLI, and the last for the CLI.
            - {name: ROWBANK_TLS_CA, value: /secrets/rowbank/ca.pem}
            - {name: ROWBANK_TLS_SERVER_NAME, value: rowbank}
            - {name: ROWBANK_TOKEN_FILE, value: /secrets/rowbank/admin.token}
          readinessProbe: # It passes once the copies here are in sync, so the next pod may stop.
            exec:
              command: [rowbank, ping, --timeout, 3s]
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: own, mountPath: /secrets/rowbank, readOnly: true}
            - {name: etcd, mountPath: /secrets/etcd, readOnly: true}
      volumes:
        - name: own
          secret: {secretName: rowbank, defaultMode: 0440}
        - name: etcd
          secret: {secretName: rowbank-etcd-client, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: rowbank}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: rowbank}
---
apiVersion: v1
kind: Service
metadata: {name: rowbank-etcd}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: rowbank-etcd}
  ports:
    - {name: clients, port: 2379}
    - {name: peers, port: 2380}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: rowbank-etcd}
spec:
  serviceName: rowbank-etcd
  replicas: 3
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: {app: rowbank-etcd}
  template:
    metadata:
      labels: {app: rowbank-etcd}
    spec:
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: rowbank-etcd}
      containers:
        - name: etcd
          image: rowbank-support
          imagePullPolicy: IfNotPresent
          command:
            - etcd
            - --name=$(POD)
            - --data-dir=/data/etcd
            - --listen-client-urls=https://0.0.0.0:2379
            - --advertise-client-urls=https://$(POD).rowbank-etcd:2379
            - --listen-peer-urls=https://0.0.0.0:2380
            - --initial-advertise-peer-urls=https://$(POD).rowbank-etcd:2380
            - --initial-cluster=rowbank-etcd-0=https://rowbank-etcd-0.rowbank-etcd:2380,rowbank-etcd-1=https://rowbank-etcd-1.rowbank-etcd:2380,rowbank-etcd-2=https://rowbank-etcd-2.rowbank-etcd:2380
            - --cert-file=/secrets/server.pem
            - --key-file=/secrets/server.key
            - --trusted-ca-file=/secrets/ca.pem
            - --client-cert-auth
            - --peer-cert-file=/secrets/server.pem
            - --peer-key-file=/secrets/server.key
            - --peer-trusted-ca-file=/secrets/ca.pem
            - --peer-client-cert-auth
            - --auto-compaction-retention=1h
            - --listen-metrics-urls=http://0.0.0.0:2381 # Only /health and /metrics.
          readinessProbe:
            httpGet: {path: /health, port: 2381}
            periodSeconds: 5
            timeoutSeconds: 5
          env:
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: own, mountPath: /secrets, readOnly: true}
      volumes:
        - name: own
          secret: {secretName: rowbank-etcd, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 4Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: rowbank-etcd}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: rowbank-etcd}
