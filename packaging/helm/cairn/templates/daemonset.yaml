{{- if eq .Values.mode "node" }}
{{- if or .Values.etcd .Values.tlsSecret }}
{{- fail "etcd and tlsSecret are for the mode \"cluster\": in the mode \"node\", a server has only a Unix socket" }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "cairn.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "cairn.selector" . | nindent 6 }}
  template: {{- include "cairn.pod" . | nindent 4 }}
{{- end }}
