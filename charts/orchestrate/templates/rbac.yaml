{{- $name := include "orchestrate.name" . }}
{{- $clusterName := include "orchestrate.clusterName" . }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "orchestrate.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "orchestrate.metadata" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, deletecollection]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "orchestrate.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}
  labels: {{- include "orchestrate.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  {{- if .Values.drain.enabled }}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  {{- end }}
  {{- if .Values.sweep.enabled }}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterName }}
  labels: {{- include "orchestrate.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterName }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}]
---
# What `run --kubernetes` and `sweep --kubernetes` need. The chart binds nobody to it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-client
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "orchestrate.labels" . | nindent 4 }}
rules:
  - {apiGroups: [batch], resources: [cronjobs], verbs: [list]}
  - {apiGroups: [batch], resources: [jobs], verbs: [create, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
