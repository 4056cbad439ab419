# docs/kubernetes.md explains these.

image:
  # Build it with `orchestrate image build orchestrator`, and push it where the nodes can pull it.
  repository: orchestrate
  tag: "" # The chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: [] # Names of Secrets.

# The site's defaults for a scenario's `kubernetes` keys, such as tolerations and resources.
kubernetes: {}

nightly:
  # Without one the CronJob is suspended: --set-file nightly.scenario=nightly.yaml
  scenario: ""
  # By name, the text of files that the scenario or `args` mention. They lie in /etc/orchestrate.
  files: {}
  schedule: "0 2 * * *"
  timeZone: "" # That of the cluster's controller manager.
  command: run # Or sweep, which needs sweep.enabled.
  args: [] # As in ["--deadline=45m"].
  timeLimit: 14400 # Seconds, after which Kubernetes ends the Job.
  keepJob: 60 # Seconds for which a Job that has ended stays, with its log.

drain:
  # Lets the controller change nodes, and runs `orchestrate drain --apply` after each nightly run.
  enabled: false
  maxShare: 10%

sweep:
  # Lets the controller list the pods of all namespaces, to see which nodes are free.
  enabled: false

# For the runs and the history.
volume:
  existingClaim: ""
  storageClass: "" # The cluster's default.
  accessMode: ReadWriteOnce
  size: 20Gi

token:
  existingSecret: "" # With the key `token`. By default the chart makes one.

controller:
  clientTimeout: 60 # Seconds of silence from a client, after which its run is stopped.
  user: 65532 # It owns the volume's files.
  resources:
    requests: {cpu: 500m, memory: 1Gi}
  nodeSelector: {}
  tolerations: []
  annotations: {}
