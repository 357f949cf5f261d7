{{/* Every object has the release's name. */}}
{{- define "cairn.selector" -}}
app.kubernetes.io/name: cairn
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "cairn.labels" -}}
{{ include "cairn.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "cairn.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "cairn.labels" . | nindent 2 }}
{{- end }}

{{- define "cairn.scheme" -}}
{{ if .Values.tlsSecret }}tls{{ else }}tcp{{ end }}
{{- end }}

{{- define "cairn.service" -}}
{{ .Release.Name }}.{{ .Release.Namespace }}.svc
{{- end }}

{{/* What clients set CAIRN_SERVER to. */}}
{{- define "cairn.address" -}}
{{- if eq .Values.mode "node" -}}
unix:/run/cairn/socket
{{- else if .Values.etcd -}}
{{ .Values.etcd }}
{{- else -}}
dns{{ if .Values.tlsSecret }}+tls{{ end }}://{{ include "cairn.service" . }}:7411
{{- end }}
{{- end }}

{{/* The address by which a cluster knows this pod. */}}
{{- define "cairn.member" -}}
{{ include "cairn.scheme" . }}://
{{- if .Values.etcd }}$(POD_NAME).{{ include "cairn.service" . }}{{ else }}$(POD_IP){{ end }}:7411
{{- end }}
