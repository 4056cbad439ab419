apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "orchestrate.clusterName" . }}
  labels: {{- include "orchestrate.labels" . | nindent 4 }}
description: A test never takes a node from another pod, not even from one of a lower priority.
value: 0
preemptionPolicy: Never
