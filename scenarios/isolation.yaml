# yaml-language-server: $schema=scenario.schema.json
#
# What must two containers share for each mechanism to work? The run ends with the table, and with
# each runtime's flags and the Kubernetes fields for each isolation.
#
# The refusals that are expected here are those of NVIDIA's driver 580. A case that works where a
# refusal is expected fails, so a nightly run notices when isolation stops isolating.
name: isolation

tests:
  - &base
    name: host-shm
    workload: host-shm
    pairs: self
    sizes: 1MiB
    isolation: [private, shared-ipc, pod, none]

  - &gpu {<<: *base, name: ipc-memory, workload: cuda-ipc, gpus: 0, optional: true}
  - {<<: *gpu, name: ipc-event, options: {ordering: event}, isolation: [shared-ipc, pod, none]}
  - <<: *gpu
    name: ipc-event-private
    options: {ordering: event}
    isolation: private
    expect: {refusal: CUDA_ERROR_MAP_FAILED}
  - {<<: *gpu, name: vmm, workload: cuda-vmm}

  # Two fresh containers usually give their programs the same PID.
  - &same-pid
    <<: *gpu
    name: ipc-memory-same-pid
    same_pid: true
    isolation: [private, shared-ipc]
    expect: {refusal: CUDA_ERROR_INVALID_CONTEXT}
  - {<<: *same-pid, name: ipc-event-same-pid, options: {ordering: event}}
  - {<<: *same-pid, name: vmm-same-pid, workload: cuda-vmm, expect: {}}

  - &egl
    name: egl
    workload: egl-stream
    gpus: 0
    isolation: [private, shared-ipc, pod, none]
    optional: true
  - {<<: *egl, name: egl-same-pid, same_pid: true, isolation: [private, shared-ipc]}
