{{/* The pod of one server, in both modes. */}}
{{- define "cairn.pod" -}}
{{- $isCluster := eq .Values.mode "cluster" -}}
{{- $ramMiB := mulf .Values.ramGiB 1024 | int64 -}}
metadata:
  labels: {{- include "cairn.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.podAnnotations | nindent 4 }}
spec:
  imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 4 }}
  nodeSelector: {{- toYaml .Values.nodeSelector | nindent 4 }}
  tolerations: {{- toYaml .Values.tolerations | nindent 4 }}
  priorityClassName: {{ .Values.priorityClassName | quote }}
  {{- if .Values.affinity }}
  affinity: {{- toYaml .Values.affinity | nindent 4 }}
  {{- else if $isCluster }}
  affinity:
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          podAffinityTerm:
            topologyKey: kubernetes.io/hostname
            labelSelector:
              matchLabels: {{- include "cairn.selector" . | nindent 16 }}
  {{- end }}
  enableServiceLinks: false
  {{- if $isCluster }}
  serviceAccountName: {{ .Release.Name | quote }}
  terminationGracePeriodSeconds: {{ add .Values.drainSeconds .Values.stopSeconds 60 }}
  {{- else }}
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: {{ add .Values.stopSeconds 20 }}
  {{- end }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 7411
    runAsGroup: 7411
    fsGroup: 7411
    fsGroupChangePolicy: OnRootMismatch
    {{- /* Most runtimes' profiles forbid io_uring, and the disk tier then uses threads. */}}
    seccompProfile: {type: RuntimeDefault}
  {{- if not $isCluster }}
  {{- /* fsGroup does not apply to a node's directories. */}}
  initContainers:
    - name: own-directories
      image: {{ .Values.image | quote }}
      command: [chown, "7411:7411", /var/lib/cairn, /run/cairn]
      securityContext:
        runAsNonRoot: false
        runAsUser: 0
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL], add: [CHOWN]}
      volumeMounts:
        - {name: store, mountPath: /var/lib/cairn}
        - {name: socket, mountPath: /run/cairn}
  {{- end }}
  containers:
    - name: cairn
      image: {{ required "set image to the image of packaging/Dockerfile in your registry" .Values.image | quote }}
      command: [cairn-server]
      args:
        {{- if $isCluster }}
        - --listen={{ include "cairn.scheme" . }}://0.0.0.0:7411
        {{- else }}
        - --listen=unix:/run/cairn/socket
        - --socket-group=7411
        {{- end }}
        {{- if .Values.etcd }}
        - {{ print "--join=" .Values.etcd | quote }}
        - --advertise={{ include "cairn.member" . }}
        {{- end }}
        {{- if .Values.tlsSecret }}
        - --tls-cert=/run/secrets/tls/tls.crt
        - --tls-key=/run/secrets/tls/tls.key
        {{- end }}
        - --auth-file=/run/secrets/auth/auth.ini
        - --metrics-token-file=/run/secrets/auth/metrics
        - --reload-interval=1
        - --http=0.0.0.0:7412
        - --ram={{ $ramMiB }}MiB
        - --dir=/var/lib/cairn/store
        - --disk={{ mulf .Values.diskGiB 1024 | int64 }}MiB
        - --max-entries={{ int64 .Values.maxEntries }}
        - --stop-timeout={{ int64 .Values.stopSeconds }}
        - --log-format=json
        {{- range .Values.extraArgs }}
        - {{ quote . }}
        {{- end }}
      env:
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        {{- /* Not the image's config file. */}}
        - {name: CAIRN_SERVER_CONFIG, value: ""}
        {{- /* For cairnctl, in the preStop hook and in kubectl exec. */}}
        - {name: CAIRN_SERVER, value: {{ include "cairn.address" . | quote }}}
        - {name: CAIRN_SECRET_FILE, value: /run/secrets/auth/operator}
        {{- if .Values.tlsSecret }}
        - {name: CAIRN_TLS_CA_FILE, value: /run/secrets/tls/ca.crt}
        {{- end }}
        {{- if $isCluster }}
        - {name: MEMBER_ADDRESS, value: {{ include "cairn.member" . | quote }}}
        {{- end }}
        {{- with .Values.extraEnv }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      ports:
        {{- if $isCluster }}
        - {name: cairn, containerPort: 7411}
        {{- end }}
        - {name: http, containerPort: 7412}
      {{- /* The pool, 200 bytes for each entry of the index, and 1.5 GiB for requests and the rest. */}}
      {{- $memoryMiB := add $ramMiB (div (mul .Values.maxEntries 200) 1048576) 1536 }}
      resources:
        requests: {cpu: {{ quote .Values.cpu }}, memory: {{ $memoryMiB }}Mi}
        limits: {memory: {{ $memoryMiB }}Mi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      {{- /* Health answers during a recovery, so a long one needs no startup probe. */}}
      livenessProbe:
        httpGet: {path: /healthz, port: http}
        timeoutSeconds: 5
      readinessProbe:
        httpGet: {path: /readyz, port: http}
        timeoutSeconds: 5
        periodSeconds: 5
      {{- if $isCluster }}
        {{- /* The next pod may stop once this one is ready, but DNS may give clients this one's
        former address for 30 s. Many releases ignore minReadySeconds for parallel pods. */}}
        initialDelaySeconds: 35
      lifecycle:
        preStop:
          exec:
            command:
              - /run/hooks/drain-on-scale-down
              - {{ .Release.Name | quote }}
              - --within={{ int64 .Values.drainSeconds }}
              - --rate={{ int64 .Values.drainMiBPerSecond }}MiB
      {{- end }}
      volumeMounts:
        - {name: store, mountPath: /var/lib/cairn}
        - {name: auth, mountPath: /run/secrets/auth, readOnly: true}
        {{- if .Values.tlsSecret }}
        - {name: tls, mountPath: /run/secrets/tls, readOnly: true}
        {{- end }}
        {{- if $isCluster }}
        - {name: hooks, mountPath: /run/hooks, readOnly: true}
        {{- else }}
        - {name: socket, mountPath: /run/cairn}
        {{- end }}
  {{- /* With the keys listed, a pod that lacks one does not start, and its events name the key. */}}
  volumes:
    - name: auth
      secret:
        secretName: {{ .Values.authSecret | quote }}
        defaultMode: 0440
        items:
          - {key: auth.ini, path: auth.ini}
          - {key: operator, path: operator}
          - {key: metrics, path: metrics}
    {{- if .Values.tlsSecret }}
    - name: tls
      secret:
        secretName: {{ .Values.tlsSecret | quote }}
        defaultMode: 0440
        items:
          - {key: tls.crt, path: tls.crt}
          - {key: tls.key, path: tls.key}
          - {key: ca.crt, path: ca.crt}
    {{- end }}
    {{- if $isCluster }}
    - name: hooks
      configMap: {name: {{ .Release.Name | quote }}, defaultMode: 0555}
    {{- else }}
    - name: store
      hostPath: {path: {{ .Values.hostPaths.store | quote }}, type: DirectoryOrCreate}
    - name: socket
      hostPath: {path: {{ .Values.hostPaths.socket | quote }}, type: DirectoryOrCreate}
    {{- end }}
{{- end }}
