apiVersion: v1
kind: Service
metadata: {{- include "cairn.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  {{- /* A server that drains is terminating, and clients must still find it. */}}
  publishNotReadyAddresses: true
  selector: {{- include "cairn.selector" . | nindent 4 }}
  ports:
    {{- if eq .Values.mode "cluster" }}
    - {name: cairn, port: 7411}
    {{- end }}
    - {name: http, port: 7412}
