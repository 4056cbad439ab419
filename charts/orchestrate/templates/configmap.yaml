apiVersion: v1
kind: ConfigMap
metadata: {{- include "orchestrate.metadata" . | nindent 2 }}
data: {{ merge (dict "scenario.yaml" .Values.nightly.scenario) .Values.nightly.files | toJson }}
