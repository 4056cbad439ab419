# Every key of the format, and most of its shorthands.
name: nightly
x-rdma: &rdma
  workload: rdma
  options: {memory: gpu, pkey: 0x8001}
  optional: true
nodes:
  - hosts: gpu[01-16]
    labels: {generation: h100, rack: 010}
    expect:
      gpus: 8
      nics: 8
      model: H100
      driver: 580.10
      nvlinks: 18
      pcie: gen5 x16
      port_rate: 400 Gb/s
  - hosts: [no, 010]
launcher: ssh
environment:
  bundles: [bundles, ~/arm.zip]
  installed: {x86_64: /opt/orchestrate, aarch64: ~/grace}
ssh:
  user: ops
  port: 2222
  key: keys/id
  known_hosts: ~/known_hosts
  config: /etc/ssh/cluster
  accept_new_host_keys: true
  parallel: 8
  python: python3.12
  timeout: 1m
ray: {head: 10.0.0.1, first_port: 20000}
container:
  runtime: docker
  image: stack:1.2
  mounts: [/opt/stack, "lib:/lib/extra:rw", {source: /a, target: /b, writable: false}]
  env: {DEBUG: on, EMPTY: "", LEVEL: 1.10}
  fresh: true
  startup_timeout: 5m
min_coverage: 95%
retries: 2
retest_time: 20m
switch_labels: rack
acknowledged:
  - {part: gpu07/3 -> gpu07/5, note: ticket 4711, until: 2027-01-31}
tests:
  - name: nvlink
    workload: cuda-ipc
    pairs: same-node
    gpus: 0-3
    sizes: [4103, 512MiB]
    isolation: [pod]
    expect: {bandwidth: ">= 335 GB/s", latency: "< 20 us"}
    timeout: 60s
  - name: one-link
    <<: *rdma
    pairs:
      - {producer: gpu01/0, consumer: gpu02/3}
      - gpu02/GPU-0f1e2d3c-0000-0000-0000-000000000000 -> gpu01
  - name: rails
    <<: *rdma
    optional: false
    pairs: rail
    nodes: {generation: h100}
    duration: 10m
    bidirectional: true
    concurrent: true
  - workload: tcp
    pairs: {sample: 20, seed: 7}
    nodes: gpu[01-08]
    repeat: 3
  - name: same-pid
    workload: cuda-ipc
    isolation: [private, shared-ipc]
    same_pid: true
    expect: {refusal: CUDA_ERROR_INVALID_CONTEXT}
  - {workload: cuda-vmm, checks: leak, inject: leak}
  - egl-stream
