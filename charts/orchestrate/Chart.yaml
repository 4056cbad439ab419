apiVersion: v2
name: orchestrate
description: Checks every GPU data path in a cluster, and names the part at fault
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
