{{- if not .Values.volume.existingClaim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "orchestrate.metadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep # The history outlasts `helm uninstall`.
spec:
  accessModes: [{{ .Values.volume.accessMode }}]
  {{- with .Values.volume.storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.volume.size | quote }}}
{{- end }}
