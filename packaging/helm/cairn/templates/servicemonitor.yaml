{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "cairn.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- /* The alert rules expect the job "cairn". */}}
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "cairn.selector" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      authorization:
        credentials: {name: {{ .Values.authSecret | quote }}, key: metrics}
{{- end }}
