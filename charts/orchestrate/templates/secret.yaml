{{- if not .Values.token.existingSecret }}
{{- /* An upgrade keeps the token, which a run that is going may still need. */}}
{{- $present := lookup "v1" "Secret" .Release.Namespace (include "orchestrate.name" .) }}
apiVersion: v1
kind: Secret
metadata: {{- include "orchestrate.metadata" . | nindent 2 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 48 | b64enc) $present | quote }}
{{- end }}
