{{/* A CronJob's name may have 52 characters. */}}
{{- define "orchestrate.name" -}}
{{- $name := ternary .Release.Name (printf "%s-orchestrate" .Release.Name) (contains "orchestrate" .Release.Name) -}}
{{- $name | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{/* For objects that are in no namespace. */}}
{{- define "orchestrate.clusterName" -}}
{{ include "orchestrate.name" . }}.{{ .Release.Namespace }}
{{- end -}}

{{- define "orchestrate.labels" -}}
app.kubernetes.io/name: orchestrate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end -}}

{{- define "orchestrate.metadata" -}}
name: {{ include "orchestrate.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "orchestrate.labels" . | nindent 2 }}
{{- end -}}
