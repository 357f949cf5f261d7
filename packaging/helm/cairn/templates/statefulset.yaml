{{- if eq .Values.mode "cluster" }}
{{- if and (gt (int .Values.replicas) 12) (not .Values.etcd) }}
{{- fail "more than 12 servers need the value etcd: with DNS, a pod's new IP address would hide the prompts that it has stored" }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "cairn.metadata" . | nindent 2 }}
spec:
  serviceName: {{ .Release.Name | quote }}
  replicas: {{ int .Values.replicas }}
  {{- /* Servers that go drain at the same time, so that none moves its cache to the next to go. */}}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "cairn.selector" . | nindent 6 }}
  template: {{- include "cairn.pod" . | nindent 4 }}
  volumeClaimTemplates:
    {{- /* The API server adds the first two, and Argo CD would take that for a difference. */}}
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: store
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        {{- /* RocksDB's compactions exceed the disk tier's size for a while. */}}
        resources:
          requests: {storage: {{ mulf .Values.diskGiB 1.1 | ceil | int64 }}Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "cairn.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "cairn.selector" . | nindent 6 }}
{{- end }}
