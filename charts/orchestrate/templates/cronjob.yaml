{{- if and (eq .Values.nightly.command "sweep") (not .Values.sweep.enabled) }}
{{- fail "nightly.command=sweep needs sweep.enabled=true" }}
{{- end }}
{{- $name := include "orchestrate.name" . }}
{{- $defaults := dict "priority_class" (include "orchestrate.clusterName" .) }}
{{- if hasKey .Values.kubernetes "priorityClass" }}{{ $defaults = dict }}{{ end }}
# `orchestrate run --kubernetes` makes its Job from this one too, and leaves out `args`.
apiVersion: batch/v1
kind: CronJob
metadata: {{- include "orchestrate.metadata" . | nindent 2 }}
spec:
  schedule: {{ .Values.nightly.schedule | quote }}
  {{- with .Values.nightly.timeZone }}
  timeZone: {{ . | quote }}
  {{- end }}
  suspend: {{ empty .Values.nightly.scenario }}
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600 # A night that was missed is not made up for by day.
  jobTemplate:
    metadata:
      labels: {{- include "orchestrate.labels" . | nindent 8 }}
    spec:
      backoffLimit: 0 # A failed path is a result, and no reason to run again.
      activeDeadlineSeconds: {{ .Values.nightly.timeLimit | int }}
      ttlSecondsAfterFinished: {{ .Values.nightly.keepJob | int }}
      template:
        metadata:
          labels:
            {{- include "orchestrate.labels" . | nindent 12 }}
            app.kubernetes.io/component: controller
          annotations: {{ .Values.controller.annotations | toJson }}
        spec:
          restartPolicy: Never
          serviceAccountName: {{ $name }}
          priorityClassName: {{ include "orchestrate.clusterName" . }}
          enableServiceLinks: false
          terminationGracePeriodSeconds: 60 # To write the report.
          nodeSelector: {{ .Values.controller.nodeSelector | toJson }}
          tolerations:
            # Its volume may be on a node that it has cordoned. It uses no GPU.
            {{- if .Values.drain.enabled }}
            - {key: node.kubernetes.io/unschedulable, operator: Exists}
            {{- end }}
            {{- range .Values.controller.tolerations }}
            - {{ toJson . }}
            {{- end }}
          imagePullSecrets:
            {{- range .Values.image.pullSecrets }}
            - name: {{ . | quote }}
            {{- end }}
          securityContext:
            runAsNonRoot: true
            runAsUser: {{ .Values.controller.user | int }}
            runAsGroup: {{ .Values.controller.user | int }}
            fsGroup: {{ .Values.controller.user | int }}
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: orchestrate
              image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
              imagePullPolicy: {{ .Values.image.pullPolicy }}
              command: [python3, -P, -m, orchestrator.runner.kubernetes.supervisor]
              args:
                {{- if .Values.drain.enabled }}
                - --drain={{ .Values.drain.maxShare }}
                {{- end }}
                - --
                - {{ .Values.nightly.command }}
                - /etc/orchestrate/scenario.yaml
                {{- range .Values.nightly.args }}
                - {{ . | replace "$" "$$" | quote }} # Or the kubelet would fill in $(NAME).
                {{- end }}
              env:
                - name: ORCHESTRATE_POD
                  valueFrom: {fieldRef: {fieldPath: metadata.name}}
                - name: ORCHESTRATE_POD_IP
                  valueFrom: {fieldRef: {fieldPath: status.podIP}}
                - name: ORCHESTRATE_TOKEN
                  valueFrom:
                    secretKeyRef: {name: {{ .Values.token.existingSecret | default $name | quote }}, key: token}
                - name: ORCHESTRATE_KUBERNETES
                  value: {{ merge (deepCopy .Values.kubernetes) $defaults | toJson | replace "$" "$$" | quote }}
                - {name: ORCHESTRATE_CLIENT_TIMEOUT, value: "{{ .Values.controller.clientTimeout | int }}"}
                - {name: ORCHESTRATE_HISTORY, value: /data/history.sqlite}
                - {name: HOME, value: /tmp}
                - {name: USER, value: orchestrate}
                - {name: NVIDIA_VISIBLE_DEVICES, value: void}
              resources: {{ .Values.controller.resources | toJson }}
              terminationMessagePolicy: FallbackToLogsOnError
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: data, mountPath: /data}
                - {name: nightly, mountPath: /etc/orchestrate, readOnly: true}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - name: data
              persistentVolumeClaim: {claimName: {{ .Values.volume.existingClaim | default $name | quote }}}
            - name: nightly
              configMap: {name: {{ $name }}}
            - name: tmp
              emptyDir: {}
